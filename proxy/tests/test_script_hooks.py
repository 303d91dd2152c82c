"""What hooks can do to a request, and what they cannot."""

import json

import pytest
from memory_proxy import HOST, app

from e2e.harness.manifests import ingress, platform_policy, policy, scripts, secret, service
from e2e.harness.wire import head
from phasegate_core.spec.fields import PHASES

STEP = {"script": {"name": "hook"}}


def running(source, step=STEP, **more):
    """Script `hook`, and a policy that runs each of its hooks."""
    phases = [phase for phase in PHASES if f"def {phase}(" in source]
    steps = {phase: step if phase == "content" else [step] for phase in phases}
    return scripts(hook=source), policy(**steps | more)


@pytest.fixture
def run(start):
    return lambda *arguments, **more: start(app(running(*arguments, **more)))


def post(proxy, body):
    client = proxy.connect()
    return client.send(head("POST / HTTP/1.1", HOST, f"Content-Length: {len(body)}"), body)


@pytest.mark.parametrize("kind", ["def", "async def"])
def test_every_phase_runs_and_vars_stay_within_one_request(run, kind):
    proxy = run(
        f"""
        {kind} rewrite(ctx):
            ctx.vars.setdefault("seen", []).append(ctx.phase)
            ctx.request.path = "/v2" + ctx.request.path
            ctx.request.query["tier"] = "a&b"
        {kind} access(ctx):
            ctx.vars["seen"].append(ctx.phase)
            ctx.request.headers["X-Tier"] = ctx.params["tier"]
            ctx.response_headers["X-Early"] = 1
        {kind} content(ctx):
            ctx.vars["seen"].append(ctx.phase)
        {kind} response(ctx):
            ctx.response.status = 201
            ctx.response.headers["X-Seen"] = " ".join(ctx.vars["seen"])
        {kind} log(ctx):
            ctx.log_field("status", ctx.response.status)
        """,
        {"script": {"name": "hook", "params": {"tier": "gold"}}},
    )
    for _ in range(2):
        response = proxy.fetch("/a%20b?x=%7e&tier=1")
        assert response.sent.target == "/v2/a%20b?x=%7e&tier=a%26b"
        assert response.sent.header("x-tier") == "gold"
        assert (response.status, response.header("x-early")) == (201, "1")
        assert response.header("x-seen") == "rewrite access content"
    assert bytes(proxy.logged[-1].log_fields["status"]) == b"201"


@pytest.mark.parametrize(
    "ending",
    [
        "return ctx.deny(401, 'no key')",
        "ctx.deny(401, 'no key')",
        "ctx.deny(401, 'no key'); return ctx.respond()",
    ],
)
def test_a_refusal_counts_even_if_it_is_not_returned(run, ending):
    response = run(f"async def access(ctx):\n await ctx.sleep(0)\n {ending}").fetch()
    assert (response.status, response.body) == (401, b"401 Unauthorized: no key\n")
    assert run(f"def access(ctx): {ending}").fetch().status == 401


def test_on_deny_changes_a_refusal_but_not_a_failure(run):
    step = {**STEP, "onDeny": {"status": 404}}
    proxy = run("def access(ctx): return ctx.deny(int(ctx.request.query['s']))", step)
    assert [proxy.fetch(f"/?s={status}").status for status in (403, "x")] == [404, 500]


@pytest.mark.parametrize(
    "statement",
    [
        "1 / 0",
        "return False",
        "return 403",
        "yield",
        "raise SystemExit",
        "raise __import__('asyncio').CancelledError",
        "ctx.deny(99)",
        "ctx.params['x'] = 1",
        "ctx.request.headers['a b'] = 'c'",
        "ctx.request.headers['Content-Length'] = '5'",
        "ctx.request.headers['Transfer_Encoding'] = 'chunked'",
        "del ctx.request.headers['host']",
    ],
)
def test_an_error_ends_only_its_own_request(run, caplog, statement):
    proxy = run(f"def access(ctx):\n if 'fail' in ctx.request.query:\n  {statement}")
    assert proxy.fetch("/?fail", "X-Request-ID: abc").status == 500
    assert "script hook, request abc: access failed: " in caplog.text
    if statement != "yield":
        assert proxy.fetch().status == 200


@pytest.mark.parametrize("source", ["def log(ctx): 1 / 0", "async def log(ctx): await (1 / 0)"])
def test_a_failing_log_hook_skips_neither_later_steps_nor_the_log(run, source):
    proxy = run(source, log=[STEP, {"fields": {"seen": "response.status"}}])
    assert proxy.fetch().status == 200
    assert [bytes(request.log_fields["seen"]) for request in proxy.logged] == [b"200"]


def test_a_failing_response_hook_does_not_turn_a_refusal_into_an_error(run):
    proxy = run(
        """
        def access(ctx): "key" in ctx.request.query or ctx.deny()
        def response(ctx): ctx.response.headers["x-tier"] = ctx.vars["tier"]
        """
    )
    assert [proxy.fetch(target).status for target in ("/", "/?key")] == [403, 500]


def test_an_error_is_logged_on_one_line_with_its_place(start, caplog):
    hook = "import util\ndef access(ctx):\n util.fail(ctx.request.query['q'])"
    modules = scripts(hook=hook, util="def fail(text):\n raise ValueError(text)")
    start(app(modules, policy(access=[STEP]))).fetch("/?q=a%0Ab", "X-Request-ID: abc")
    assert caplog.messages == [
        "script hook, request abc: access failed: "
        "util.py line 2, from hook.py line 3: ValueError: a\\nb"
    ]


@pytest.mark.parametrize(
    ("phase", "statement"),
    [
        ("rewrite", "ctx.respond(200, 'x')"),
        ("rewrite", "ctx.claims = {}"),
        ("access", "ctx.request.path = '/x'"),
        ("access", "ctx.request.query['a'] = 'b'"),
        ("access", "ctx.response.status"),
        ("access", "ctx.backend"),
        ("response", "ctx.deny()"),
        ("response", "ctx.request.headers['a'] = 'b'"),
        ("response", "return ctx.request.body()"),
        ("log", "ctx.respond(200)"),
        ("log", "ctx.response.status = 404"),
        ("log", "ctx.response.headers['a'] = 'b'"),
    ],
)
def test_another_phases_power_is_an_error_that_names_the_phase(run, caplog, phase, statement):
    proxy = run(f"def {phase}(ctx): {statement}")
    assert proxy.fetch().status == (200 if phase == "log" else 500)
    assert f"PhaseError: the {phase} phase cannot" in caplog.text
    assert len(proxy.logged) == 1


def test_expressions_read_vars_and_claims_whatever_else_is_in_them(run):
    proxy = run(
        """
        def access(ctx):
            ctx.vars.update(thing=object(), pair=(1, 2), big=2**80, odd="\\udc80", n=1)
            ctx.claims = {"sub": "ann", "roles": ("admin",)}
        def response(ctx):
            ctx.response.headers["x-vars"] = f"{ctx.vars['pair']} {ctx.vars['n']} {len(ctx.vars)}"
        """,
        access=[
            STEP,
            {"require": "vars.pair[1] == 2 && 'admin' in claims.roles && !has(vars.thing)"},
            {"set": {"n": "vars.n + 1"}},
        ],
    )
    response = proxy.fetch()
    assert (response.status, response.header("x-vars")) == (200, "(1, 2) 2 5")


def test_a_hook_cannot_change_a_callers_kept_claims_through_a_var(start, caplog):
    source = "def access(ctx):\n if ctx.request.query: ctx.vars['groups'].append('admins')"
    steps = [
        {"apiKey": {"secretRef": {"name": "callers"}}},
        {"set": {"groups": "claims.groups"}},
        STEP,
        {"require": "'admins' in claims.groups"},
    ]
    callers = secret(
        "callers", {"ann": json.dumps({"key": "k" * 32, "groups": ["staff"]}).encode()}
    )
    proxy = start(app(callers, running(source, access=steps)))
    statuses = [proxy.fetch(target, f"X-API-Key: {'k' * 32}").status for target in ("/?a=1", "/")]
    assert statuses == [500, 403]
    assert "copy it first" in caplog.text


def test_params_come_from_secrets_of_the_policys_namespace(start):
    step = {"script": {"name": "hook", "secretParams": {"token": {"name": "api", "key": "t"}}}}
    objects = running("def content(ctx): return ctx.respond(json=ctx.params)", step)
    proxy = start(app(objects, secret("api", {"t": b"s3cret\n"})))
    assert proxy.fetch().json() == {"token": "s3cret"}
    proxy.apply(app(objects, secret("api", {"t": b"other"}, "phasegate")))
    assert proxy.fetch().status == 503


def test_a_hook_reads_a_bounded_body_that_the_backend_still_gets(run):
    proxy = run(
        """
        async def access(ctx):
            ctx.request.headers["x-op"] = (await ctx.request.json(limit=20))["op"]
        """
    )
    post(proxy, b'{"op": "add"}')
    sent = proxy.asked().message()
    assert (sent.header("x-op"), sent.body) == ("add", b'{"op": "add"}')
    assert post(proxy, b" " * 21).message().status == 413
    assert post(proxy, b"\xff").message().status == 400


def test_every_argument_that_a_hook_sees_can_be_read_and_deleted_by_that_name(run):
    proxy = run(
        """
        def rewrite(ctx):
            query = ctx.request.query
            ctx.request.headers["x-seen"] = repr([query.get_all(name) for name in query])
            for name in query.keys() - {"a"}:
                del query[name]
        """
    )
    sent = proxy.fetch("/?b+c=1&%ff=2&a=%33&b%20c=4+5&d").sent
    assert (sent.target, sent.header("x-seen")) == ("/?a=%33", "[['1', '4 5'], ['2'], ['3'], ['']]")


def test_rewrite_replaces_the_body_and_the_method(run):
    proxy = run(
        """
        async def rewrite(ctx):
            ctx.request.set_body((await ctx.request.body()).upper() * 2)
            ctx.request.method = "put"
        """
    )
    post(proxy, b"abc")
    sent = proxy.asked().message()
    assert (sent.method, sent.all("content-length"), sent.body) == ("PUT", ["6"], b"ABCABC")


def test_a_stream_is_sent_in_pieces_and_a_failure_in_it_shows(run, caplog):
    proxy = run(
        """
        def content(ctx):
            async def pieces():
                yield "a"
                yield ""
                await ctx.sleep(0)
                yield b"b" * (1 // int(ctx.request.query["n"]))
            return ctx.respond(200, pieces(), {"Content-Length": 99})
        """
    )
    response = proxy.fetch("/?n=1")
    assert (response.body, response.header("transfer-encoding")) == (b"ab", "chunked")
    client = proxy.connect().send(head("GET /?n=0 HTTP/1.1", HOST))
    assert client.is_closed and not client.received.endswith(b"0\r\n\r\n")
    assert "content failed: hook.py line 6: ZeroDivisionError" in caplog.text


@pytest.mark.parametrize("reaction", ["yield 'late'", "return", "1 / 0"])
def test_a_stream_that_catches_its_cancellation_cannot_reach_the_next_request(run, reaction):
    proxy = run(
        f"""
        def content(ctx):
            async def pieces():
                try:
                    await ctx.sleep(3600)
                except BaseException:
                    {reaction}
                yield "later"
            if "stream" in ctx.request.query:
                return ctx.respond(200, pieces())
        async def response(ctx):
            await ctx.sleep(0)
            assert "stream" not in ctx.request.query
        """
    )
    client = proxy.connect().send(head("GET /?stream HTTP/1.1", HOST))
    assert client.message().status == 500
    assert len(proxy.logged) == 1 and not client.is_ended


TRANSFORM = """
async def content(ctx):
    reply = await ctx.backend.fetch(limit=10)
    return ctx.respond(reply.status, (await reply.read()).upper() + b"!", reply.headers)
"""


def test_content_transforms_the_backends_whole_uncompressed_answer(run):
    answer = head("HTTP/1.1 201 X", "Content-Length: 2", "Set-Cookie: a", "Set-Cookie: b") + b"ok"
    proxy = run(TRANSFORM)
    response = proxy.fetch("/a?b", "Accept-Encoding: gzip", "Range: bytes=1-", answer=answer)
    assert response.sent.target == "/a?b"
    assert response.sent.header("accept-encoding") is response.sent.header("range") is None
    assert (response.status, response.body, response.all("set-cookie")) == (201, b"OK!", ["a", "b"])
    assert len(response.all("date")) == len(response.all("content-length")) == 1
    assert proxy.logged[0].endpoint == "192.0.2.1:80"
    post(proxy, b"abc")
    assert proxy.asked().message().body == b"abc"
    assert len(proxy.upstreams) == 1


def test_a_fetch_leaves_no_connection_behind(run):
    proxy = run(TRANSFORM)
    endless = head("HTTP/1.1 200 OK", "Content-Length: 999") + b"x" * 11
    assert proxy.fetch(answer=endless).status == 500
    proxy.connect().send(head("GET / HTTP/1.1", HOST)).leave()
    assert [end.is_closed for end in proxy.upstreams] == [True, True]
    assert len(proxy.gateway.relays) == 0


SPELLINGS = ["/admin;x", "/%61dmin/", "//admin", "/x/..%2Fadmin", "/x\\..\\admin", "/x/..;/admin"]


@pytest.mark.parametrize(
    "test", ["ctx.request.under('/admin')", "ctx.request.path.split('/')[1] == 'admin'"]
)
def test_no_spelling_of_a_path_gets_past_a_script(run, test):
    proxy = run(f"def access(ctx):\n if {test}: return ctx.deny()")
    for target in SPELLINGS:
        assert proxy.fetch(target).status in (400, 403), target
    for target in ("/files/a%2Fb", "/cart;jsessionid=1"):
        assert proxy.fetch(target).sent.target == target


def test_no_spelling_gets_past_a_var_or_a_content_script(run):
    noting = "def rewrite(ctx): ctx.vars['open'] = ctx.request.path.split('/')[1] != 'admin'"
    fetching = """
        async def content(ctx):
            if ctx.request.path.split('/')[1] == 'admin':
                return ctx.deny()
            return ctx.respond(200, (await ctx.backend.fetch()).body)
        """
    passing = "def content(ctx): ctx.request.path.split('/')[1] == 'admin' and ctx.deny()"
    for proxy in (run(noting, access=[{"require": "vars.open"}]), run(fetching), run(passing)):
        assert {proxy.fetch(target).status for target in SPELLINGS} == {400, 403}


def test_an_ambiguous_path_repeats_no_effect(run):
    proxy = run(
        """
        def access(ctx):
            if ctx.request.path != "/total":
                ctx.shared("stats").incr("n")
            else:
                return ctx.respond(json=ctx.shared("stats").get("n"))
        """
    )
    assert proxy.fetch("/a%2Fb").status == 400
    assert proxy.fetch("/total").json() == 1


def test_a_path_made_of_the_clients_text_cannot_climb_or_split(run):
    proxy = run("def rewrite(ctx): ctx.request.path = '/files/' + ctx.request.query['f']")
    for name in ("../admin", "a/%2e%2e/%2e%2e/admin", "..%5Cadmin", "..;/admin", "%00"):
        assert proxy.fetch(f"/?f={name}").status == 400, name
    sent = proxy.fetch("/?f=%252e%252e%3F%0D%0A%C3%A9").sent
    assert sent.target.startswith("/files/%252e%252e%3F%0D%0A%C3%A9?")


def test_a_path_that_a_script_sets_is_judged_by_later_guards(run):
    proxy = run(
        "def rewrite(ctx): ctx.request.raw_path = ctx.request.raw_path.removeprefix('/v1')",
        access=[{"require": "!request.under('/admin')"}],
    )
    assert proxy.fetch("/v1/admin;x").status == 403
    assert proxy.fetch("/v1/a%2Fb").sent.target == "/a%2Fb"


def test_a_clients_text_stays_text_in_headers(run):
    proxy = run(
        """
        def access(ctx):
            text = ctx.request.query["q"]
            ctx.request.headers["x-q"] = ctx.response_headers["x-q"] = text
        """
    )
    response = proxy.fetch("/?q=a%0D%0AX-Admin:%201")
    assert response.header("x-q") == response.sent.header("x-q") == "a%0D%0AX-Admin: 1"


def test_a_header_that_a_script_sets_cannot_come_from_the_client(run):
    source = """
        def access(ctx):
            if "ann" in ctx.request.query:
                ctx.request.headers["X-User"] = "ann"
                ctx.request.headers[ctx.params["also"]] = "ann"
            ctx.request.headers["x-lang"] = ctx.request.headers.get("x-lang", "").lower()
        """
    script = {"name": "hook", "setsHeaders": ["X-Role"], "params": {"also": "X-Name"}}
    step = {"script": script, "when": "request.path == '/'"}
    proxy = run(source, step)
    for target in ("/", "/skipped"):
        forged = (f"{name}: root" for name in ("x-user", "X_User", "X-Role", "X-Name"))
        sent = proxy.fetch(target, *forged).sent
        assert "root" not in json.dumps(sent.headers)
    sent = proxy.fetch("/?ann", "X-Lang: EN").sent
    assert (sent.header("x-user"), sent.header("x-lang")) == ("ann", "en")


def test_a_tenants_step_cannot_overwrite_what_the_platforms_script_set(start):
    source = """
        def access(ctx):
            ctx.vars["who"] = ctx.request.headers[ctx.params["header"]] = ctx.namespace
        def response(ctx):
            ctx.response.headers["x-who"] = ctx.vars["who"]
        """
    step = {"script": {"name": "hook", "params": {"header": "x-who"}}}
    others = [{"set": {"who": "'set'"}}, {"headers": {"remove": ["X-Who"]}}]
    tenant = running(source, step, access=[step, *others])
    response = start(app(tenant, platform_policy(access=[step]))).fetch()
    assert response.header("x-who") == response.sent.header("x-who") == "phasegate"


def test_each_namespace_has_its_own_dictionaries(start):
    counting = running("def content(ctx): return ctx.respond(json=ctx.shared('d').incr('n'))")
    other = [
        ingress(host="other.example.com", namespace="other"),
        service("web", namespace="other"),
        policy(namespace="other", content=STEP),
    ]
    proxy = start(app(counting, other))
    hosts = (HOST, HOST, "Host: other.example.com")
    assert [proxy.fetch(host=host).json() for host in hosts] == [1, 2, 1]


def test_log_hooks_that_never_end_cannot_pile_up(run, monkeypatch):
    monkeypatch.setattr("phasegate_proxy.scripts.hook.MAX_WAITING_LOGS", 2)
    proxy = run("async def log(ctx): await ctx.sleep(3600)")
    assert [proxy.fetch().status for _ in range(5)] == [200] * 5
    assert len(proxy.logged) == 3


@pytest.mark.parametrize(
    ("statement", "given"),
    [
        ("ctx.request.headers.update(ctx.params['h'])", {"X-User": "ann"}),
        ("for name, v in ctx.params['h'].items(): ctx.request.headers[name] = v", {"X-User": "a"}),
        ("for name in ctx.params['h']: ctx.request.headers[name] = 'ann'", ["X-User"]),
        ("ctx.request.headers[ctx.params.get('h', 'X-Other')] = 'ann'", "X-User"),
        ("ctx.request.headers[ctx.params.get('other', 'X-User')] = 'ann'", "unused"),
    ],
)
def test_a_header_that_params_name_cannot_be_forged(run, statement, given):
    step = {"when": "false", "script": {"name": "hook", "params": {"h": given}}}
    proxy = run(f"def access(ctx):\n {statement}", step)
    assert proxy.fetch("/", "X-User: root").sent.header("x-user") is None


def test_an_error_repeats_no_credential(start, caplog):
    step = {"script": {"name": "hook", "secretParams": {"t": {"name": "keys", "key": "t"}}}}
    source = "def access(ctx): {}[ctx.params['t'], ctx.request.headers['x-api-key']]"
    proxy = start(app(running(source, step), secret("keys", {"t": b"our-token\n"})))
    assert proxy.fetch("/", "X-API-Key: their-key").status == 500
    assert caplog.messages[-1].endswith("KeyError: ('REDACTED', 'REDACTED')")

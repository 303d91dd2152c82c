"""The order of steps, and the promises that hold whatever the steps are."""

import posixpath
import re
from urllib.parse import unquote

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from memory_proxy import HOST, MemoryProxy, app, endpoint

from e2e.harness.manifests import ingress, platform_policy, policy, service
from e2e.harness.wire import head
from phasegate_core.snapshot import Policy, Step, Update

DENY = {"require": "false"}


def mark(text):
    return {"headers": {"add": {"X-Order": text}}}


def test_the_platform_goes_first_and_has_the_last_word(start):
    def steps(who):
        return {phase: [mark(f"{who} {phase}")] for phase in ("rewrite", "access", "response")}

    proxy = start(
        app(platform_policy(**steps("platform"))),
        policy("a", priority=1, **steps("late")),
        policy("b", **steps("early")),
    )
    response = proxy.fetch()
    # The header is the platform's once it has touched it.
    assert response.sent.all("x-order") == ["platform rewrite", "platform access"]
    assert response.all("x-order") == ["early response", "late response", "platform response"]
    proxy.apply(app(policy("a", priority=1, **steps("late")), policy("b", **steps("early"))))
    assert proxy.fetch().sent.all("x-order") == [
        *("early rewrite", "late rewrite", "early access", "late access")
    ]


def test_tenants_cannot_overwrite_the_platforms_vars_or_headers(start):
    platform = platform_policy(
        access=[{"set": {"tier": "'gold'"}}, {"headers": {"set": {"X-Zone": "a"}}}]
    )
    changes = {"set": {"x_zone": "b", "X-Tier": "{{ vars.tier }}"}, "remove": ["X-Zone"]}
    tenant = policy(rewrite=[{"set": {"tier": "'own'"}}, {"headers": changes}])
    sent = start(app(platform, tenant)).fetch().sent
    assert (sent.header("x-zone"), sent.header("x_zone"), sent.header("x-tier")) == (
        "a",
        None,
        "gold",
    )


def test_a_tenant_cannot_undo_the_platforms_answer(start):
    maintenance = {"when": "request.under('/shop')", "respond": {"status": 503, "body": "soon"}}
    proxy = start(app(platform_policy(content=maintenance), policy(content={"proxy": {}})))
    assert (proxy.fetch("/shop").body, proxy.fetch("/").body) == (b"soon", b"ok")


@pytest.mark.parametrize("name", ["X-User", "x-user", "X_User", "x.user"])
def test_a_header_that_a_policy_sets_cannot_come_from_the_client(start, name):
    skipped = {"when": "false", "headers": {"set": {"X-User": "me"}}}
    sent = start(app(policy(when="false", access=[skipped]))).fetch("/", f"{name}: admin").sent
    assert "admin" not in [value for _, value in sent.headers]


def test_a_clients_text_cannot_add_a_header(start):
    step = {"headers": {"set": {"X-Name": "{{ request.query.name }}"}}}
    sent = start(app(policy(access=[step]))).fetch("/?name=a%0D%0AX-Admin:%201").sent
    assert (sent.header("x-name"), sent.header("x-admin")) == ("a%0D%0AX-Admin: 1", None)


@pytest.mark.parametrize(
    ("spec", "status"),
    [
        ({"access": [{"when": "claims.absent == 1", **DENY}]}, 403),
        ({"access": [{"when": "claims.absent", **DENY}]}, 403),
        ({"when": "claims.absent == 1", "access": [DENY]}, 403),
        ({"access": [{"require": "claims.absent == 1"}]}, 403),
        ({"access": [{"set": {"a": "'yes'"}}, {"require": "vars.a"}]}, 403),
        ({"rewrite": [{"when": "claims.absent == 1", "redirect": {"to": "/"}}]}, 200),
    ],
)
def test_a_condition_with_no_value_keeps_a_guard_on(start, spec, status):
    assert start(app(policy(**spec))).fetch().status == status


def test_a_refusal_gets_its_on_deny_and_passes_the_last_two_phases(start):
    on_deny = {"status": 302, "headers": {"Location": "/login?to={{ request.path }}"}, "body": ""}
    proxy = start(
        app(
            policy(
                access=[{"name": "door", "onDeny": on_deny, **DENY}, mark("never")],
                response=[mark("{{ response.status }}")],
                log=[{"fields": {"seen": "response.status"}}],
            )
        )
    )
    response = proxy.fetch("/x")
    assert (response.status, response.header("location")) == (302, "/login?to=/x")
    assert (response.all("x-order"), response.body) == (["302"], b"")
    (request,) = proxy.logged
    assert request.refused_by.endswith("door")
    assert bytes(request.log_fields["seen"]) == b"302"


def test_a_step_from_a_newer_operator_closes_only_its_locations(start):
    proxy = start(app(policy(access=[{"require": "true"}])), ingress("other", "other.example.com"))
    assert proxy.fetch().status == 200
    unknown = Policy(namespace="demo", steps=(Step(phase="access", id="x", spec={"novel": {}}),))
    proxy.configuration.apply(Update(policies={"demo/app": unknown}))
    assert proxy.fetch().status == 503
    assert proxy.fetch(host="Host: other.example.com").status == 200


def test_a_request_in_flight_finishes_on_the_policy_that_it_started_with(start):
    proxy = start(app(policy(response=[mark("old")])))
    client = proxy.connect().send(head("GET / HTTP/1.1", HOST))
    proxy.apply(app(policy(response=[mark("new")])))
    backend = proxy.asked()
    backend.take()
    backend.send(head("HTTP/1.1 204 None"))
    assert client.message().all("x-order") == ["old"]
    assert proxy.fetch(client=client).all("x-order") == ["new"]


@pytest.mark.parametrize(("target", "status"), [("/x", 403), ("/admin/old", 403), ("/y", 200)])
def test_a_policys_when_guards_the_path_before_and_after_rewrites(start, target, status):
    away = {"path": {"prefix": "/admin/old", "to": "/new"}}
    guard = policy("a", when="request.under('/admin')", rewrite=[away], access=[DENY])
    later = policy("b", rewrite=[{"path": {"prefix": "/x", "to": "/admin"}}])
    assert start(app(guard, later)).fetch(target).status == status


GUARDED = {
    "when": app(policy(access=[{"when": "request.under('/admin')", **DENY}])),
    "require": app(policy(access=[{"require": "!request.under('/admin')"}])),
    "policy when": app(policy(when="request.under('/admin')", access=[DENY])),
    "var": app(policy(access=[{"set": {"a": "request.under('/admin')"}}, {"require": "!vars.a"}])),
    "location": [
        app(ingress("admin", paths={"/admin": "web"})),
        policy(target="admin", access=[DENY]),
    ],
    "rewritten": app(
        policy(
            rewrite=[{"path": {"regex": "^/x(.*)", "to": "/$1"}}],
            access=[{"when": "request.under('/admin')", **DENY}],
        )
    ),
}
PIECES = [
    "/",
    "/",
    "admin",
    "admin",
    "%61dmin",
    "x",
    ".",
    "..",
    "%2e",
    "%2f",
    "\\",
    "%5C",
    ";",
    ";a",
]


def backend_readings(path):
    """What real servers make of a path, written without the proxy's own functions."""
    for cut in (path, re.sub(";[^/]*", "", path)):
        for text in (unquote(cut), unquote(cut).replace("\\", "/")):
            yield posixpath.normpath("/" + re.sub("/+", "/", text).lstrip("/"))


@pytest.fixture(scope="module", params=GUARDED)
def guarded(request):
    with MemoryProxy(GUARDED[request.param]) as proxy:
        yield proxy


@settings(max_examples=400, derandomize=True, deadline=None)
@given(st.lists(st.sampled_from(PIECES), max_size=7))
def test_no_spelling_of_a_path_gets_past_a_guard(guarded, pieces):
    response = guarded.fetch("/" + "".join(pieces))
    if response.sent:
        readings = backend_readings(response.sent.target)
        assert not any(f"{reading}/".startswith("/admin/") for reading in readings)
    else:
        assert response.status in (400, 403)


@pytest.mark.parametrize(
    "target", ["/a%2Fb", "/a;v=1/b", "//a//b", "/%7Ea%20", "/a?", "/a?b=/../c"]
)
def test_odd_spellings_pass_byte_for_byte_where_no_verdict_depends_on_them(guarded, target):
    assert guarded.fetch(target).sent.target == target


def test_a_path_cannot_climb_out_of_its_location_at_the_backend(start):
    proxy = start(ingress(paths={"/public": "web"}), service("web", endpoint(80)))
    for target in ("/public/..%2Fsecret", "/public/..;/secret", "/public/..\\secret"):
        assert proxy.fetch(target).sent is None

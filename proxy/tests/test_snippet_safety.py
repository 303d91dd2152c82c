"""What is not translated closes, and no translation is easier to get round than the original."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from memory_proxy import by_key, endpoint

from e2e.harness import manifests
from phasegate_operator.render import Renderer, Settings

PREFIX = "nginx.ingress.kubernetes.io/"
ACKNOWLEDGE = "phasegate.dev/ignore-untranslated"
WEB = manifests.service("web", endpoint(80))
LUA = "access_by_lua_block { if ngx.var.arg_k ~= '}' then ngx.exit(403) end -- it's a guard\n }"


def ingress(text, *, kind="configuration-snippet", name="app", paths=None, ignoring=None):
    annotations = {PREFIX + kind: text} | ({ACKNOWLEDGE: ignoring} if ignoring else {})
    return manifests.ingress(name, paths=paths, annotations=annotations)


def problems(*ingresses):
    objects = by_key(ingresses)
    status = Renderer(Settings()).render(objects, 0).statuses[next(iter(objects))]
    return [each for each in status.problems if each.field.startswith("metadata")]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (LUA, "line 1: `access_by_lua_block` is Lua; a script's `access` hook replaces it"),
        ("add_header A b;\nauth_basic on;", "line 2: `auth_basic` is not translated"),
        ("limit_except GET { deny all; }", "`limit_except` is not translated"),
        ("if (-f $request_filename) { return 403; }", "can test only a variable"),
        ("if ($geoip_country_code = XX) { return 403; }", "$geoip_country_code is not supported"),
        ('if ($uri ~ "(") { return 403; }', "not a valid regular expression"),
        ("location /x { proxy_pass http://other; }", "`proxy_pass` is not translated"),
        ("set $proxy_upstream_name other;", "cannot change $proxy_upstream_name"),
        ("allow 10.0.0.0/33; deny all;", "10.0.0.0/33"),
        ("deny all", "`deny` lacks its ;"),
        ("gzip on\ndeny all;", "is a ; missing?"),
        ('more_set_headers "A: b"\ndeny all;', "is a ; missing?"),
        ("add_header A b\ndeny all;", "is a ; missing?"),
        ('add_header A "b; deny all;', "a quote or a Lua block is not closed"),
        ("if ($arg_a) { return 403;", "line 1: this block is not closed"),
        ("} location /x { deny all;", "line 1: unexpected }"),
        ("if ($http_x_a) { return 403; } proxy_set_header X-A 1;", "own cannot be read"),
        ("a {" * 20_000, "is not closed"),
        ("break;" * 501, "has more than 500 directives"),
        ("deny 10.0.0.1;" * 5_000, "is longer than 65,536 characters"),
    ],
    ids=lambda value: value[:30],
)
def test_untranslated_text_closes_and_says_why(start, text, cause):
    (problem,) = problems(ingress(text))
    assert problem.severity == "error" and cause in problem.message
    assert start(WEB, ingress(text)).fetch().status == 503


def test_acknowledging_one_directive_keeps_the_rest_and_a_warning(start):
    text = f"{LUA}\nif ($arg_no) {{ return 410; }}"
    acknowledged = ingress(text, ignoring="access_by_lua_block")
    proxy = start(WEB, acknowledged)
    assert [proxy.fetch(target).status for target in ("/", "/?no=1")] == [200, 410]
    assert [each.severity for each in problems(acknowledged)] == ["warning"]
    proxy.apply(WEB, ingress(f"{text} auth_basic on;", ignoring="access_by_lua_block"))
    assert proxy.fetch().status == 503


@pytest.mark.parametrize(
    ("name", "value", "ignoring", "status"),
    [
        ("enable-modsecurity", "true", None, 503),
        ("enable-modsecurity", "False", None, 200),
        ("enable-modsecurity", "true", "enable-modsecurity", 200),
        ("modsecurity-snippet", "SecRuleEngine On", "enable-modsecurity", 503),
        ("enable-owasp-core-rules", "true", "true", 200),
    ],
)
def test_modsecurity_closes_until_acknowledged(start, name, value, ignoring, status):
    assert start(WEB, ingress(value, kind=name, ignoring=ignoring)).fetch().status == status


def test_a_tuning_stays_open_but_is_reported(start):
    assert start(WEB, ingress("gzip on;")).fetch().status == 200
    assert [each.message for each in problems(ingress("gzip on;"))] == [
        "line 1: `gzip` has no effect"
    ]


@pytest.mark.parametrize(
    "text",
    [
        'if ($request_uri ~ "^/admin/") { return 403; }',
        'if ($request_uri !~ "^/(a|public)(/|$)") { return 403; }',
        'if ($uri ~ "^/admin/") { return 403; }',
        "location /admin/ { return 403; }",
    ],
)
def test_no_spelling_gets_past_a_snippet(start, text):
    proxy = start(WEB, ingress(text))
    for target in ("//admin/x", "/%61dmin/x", "/a/../admin/x", "/admin%2Fx", "/a/..;/admin/x"):
        assert proxy.fetch(target).sent is None, target
    assert proxy.fetch("/public/x").status == 200


def test_a_value_cannot_break_out_of_a_header(start):
    text = 'if ($uri ~ "^/go/(.*)") { set $to $1; add_header X-To $to; return 302 /$to; }'
    response = start(WEB, ingress(text)).fetch("/go/a%0D%0AX-Evil:%201")
    assert (response.status, response.header("x-evil")) == (302, None)


def test_a_value_written_over_several_lines_becomes_one(start):
    proxy = start(WEB, ingress("more_set_headers \"X-Policy: default-src 'self';\n  img-src *\";"))
    assert proxy.fetch().header("x-policy") == "default-src 'self'; img-src *"


def test_a_long_table_of_rewrites(start):
    text = "".join(
        f"rewrite ^/old/{n}$ /new/{n} {('break', 'permanent')[n % 2]};" for n in range(500)
    )
    proxy = start(WEB, ingress(text))
    assert proxy.fetch("/old/498").sent.target == "/new/498"
    assert proxy.fetch("/old/499").header("location") == "/new/499"


def test_a_server_snippet_covers_every_ingress_of_its_host_once(start):
    text = "add_header X-Host 1; location /b/private { return 403; }"
    first = ingress(text, kind="server-snippet", name="a", paths={"/a": "web"})
    plain = manifests.ingress("b", paths={"/b": "web"})
    again = ingress(text, kind="server-snippet", name="c", paths={"/c": "web"})
    proxy = start(WEB, first, plain, again)
    assert proxy.fetch("/b/private").status == 403
    assert [proxy.fetch(path).all("x-host") for path in ("/a", "/b", "/c")] == [["1"]] * 3
    assert not problems(again, first)
    proxy.apply(WEB, ingress(LUA, kind="server-snippet", name="a", paths={"/a": "web"}), plain)
    assert proxy.fetch("/b").status == 503


def test_a_rewrite_that_nginx_would_route_again_cannot_get_round_a_guard(start):
    text = "rewrite ^/old/(.*) /$1 last;"
    admin = ingress("return 403;", name="admin", paths={"/admin": "web"})
    assert start(WEB, ingress(text)).fetch("/old/a").sent.target == "/a"
    assert start(WEB, ingress(text), admin).fetch("/old/admin").status == 503
    assert "could lead round a guard of demo/admin" in problems(ingress(text), admin)[0].message
    assert start(WEB, ingress(text, ignoring="rewrite"), admin).fetch("/old/a").status == 200


words = st.sampled_from(
    """if location return rewrite set allow deny add_header more_set_headers expires break satisfy
    proxy_set_header auth_request_set default_type access_by_lua_block set_by_lua_block internal
    ( ) ($a ($uri = ~ !~* $a ${a} $1 $http_x " ' "" \\ # { } { } ; ; ; ; 403 301 all -s -t /a ^/(.*)
    last {{ ${""".split()  # noqa: SIM905
)


@settings(max_examples=300, derandomize=True, deadline=None)
@given(st.lists(words, max_size=9), st.sampled_from(["configuration-snippet", "server-snippet"]))
def test_any_text_either_keeps_a_later_guard_or_closes(before, kind):
    objects = by_key(ingress(f"{' '.join(before)}\nreturn 418 teapot;", kind=kind))
    update = Renderer(Settings()).render(objects, 0).update
    (location,) = update.hosts[manifests.HOST].locations
    assert location.closed or "418" in str(update.policies)

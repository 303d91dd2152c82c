"""Regular expressions in locations, rewrites and conditions."""

import pytest
from memory_proxy import app
from msgspec.structs import replace

from e2e.harness import manifests
from phasegate_core.expressions import ExpressionError, compile_expression
from phasegate_core.snapshot import Location, Update

RUNAWAY = "(?=a)(a+)+$"
BAIT = "a" * 40 + "!"


@pytest.fixture
def serve(start):
    """A proxy whose host has the given (match, path) locations; those named guarded refuse."""

    def serve(*rules, guarded=(), sources=None, **host_fields):
        proxy = start(app(manifests.policy(access=[{"require": "false"}])))
        host = proxy.configuration.snapshot.hosts[manifests.HOST]
        (model,) = host.locations
        locations = tuple(
            Location(
                path=path,
                match=match,
                source=(sources or {}).get(path, model.source),
                backend=model.backend,
                policies=model.policies * (path in guarded),
            )
            for match, path in rules
        )
        host = replace(host, locations=locations, **host_fields)
        proxy.run(proxy.configuration.apply, Update(hosts={manifests.HOST: host}))
        return proxy

    return serve


def chosen(proxy, *paths):
    routes = (proxy.configuration.router.find(manifests.HOST, path) for path in paths)
    return [route.location.path if route.backend else None for route in routes]


def regexes(*paths):
    return [("regex", path) for path in paths]


def test_the_longest_pattern_wins_in_any_case_and_ties_go_backwards(serve):
    proxy = serve(*regexes("/foo", "/foo/.+", "/(?!x).", "/[a-f]oo/bar", "/[a-g]oo/bar"))
    assert chosen(proxy, "/FOO/bar/1", "/foo/x", "/food", "/x/foo") == [
        *("/[a-g]oo/bar", "/foo/.+", "/(?!x).", None)
    ]


def test_exact_comes_before_patterns_and_prefixes_after(serve):
    proxy = serve(("exact", "/a"), ("regex", "/a$|/ab"), ("prefix", "/ab"), ("prefix", "/"))
    assert chosen(proxy, "/a", "/ab", "/b") == ["/a", "/a$|/ab", "/"]


def test_the_longest_start_or_prefix_wins(serve):
    proxy = serve(("start", "/"), ("start", "/a"), ("prefix", "/ab"), ("start", "/ab/c"))
    assert chosen(proxy, "/A", "/abc", "/ab", "/ab/x", "/ab/cd") == [
        *("/", "/a", "/ab", "/ab", "/ab/c")
    ]


@pytest.mark.parametrize(
    "target",
    ["/ADMIN/x", "//admin/x", "/%61dmin/x", "/a/../admin/x", "/admin%2Fx", "/admin;v/x",
     "/admin\\x", "/admin/%0Ax", "/a/..%2Fadmin/x", "/a/..;/admin/x"],
)  # fmt: skip
def test_no_spelling_gets_past_a_guarded_pattern(serve, target):
    proxy = serve(*regexes("/admin/.*x$", "/"), guarded=["/admin/.*x$"])
    response = proxy.fetch(target)
    assert (response.status in (400, 403), response.sent) == (True, None)
    assert proxy.fetch("/public;v/a%2Fb").status == 200


def test_a_location_whose_pattern_gives_up_does_not_fall_through(serve):
    proxy = serve(*regexes("/" + RUNAWAY, "/"))
    assert [proxy.fetch(path).status for path in ("/" + BAIT, "/aa", "/b")] == [503, 200, 200]


def test_many_costly_patterns_are_cut_short_together(serve):
    proxy = serve(*regexes(*(rf"/.*?(?=a)\X*+\d(?#{n})" for n in range(300)), "/"))
    assert [proxy.fetch(path).status for path in ("/" + "a" * 1000, "/a")] == [503, 200]


def test_a_pattern_stays_in_its_namespace_part_of_a_shared_host(serve):
    guest, owner = "/billing|/login", "/(.*)(?# longer than the guest's)"
    proxy = serve(*regexes(guest, owner), sources={guest: "b/x"}, grants={"/billing": "b"})
    assert chosen(proxy, "/Billing/1", "/login", "/billings") == [guest, owner, owner]


@pytest.mark.parametrize(
    "phases",
    [
        {"access": [{"require": f"!request.path.matchesPattern('{RUNAWAY}') || true"}]},
        {"access": [{"when": f"request.path.matchesPattern('{RUNAWAY}')", "require": "true"}]},
        {"rewrite": [{"set": {"bad": f"request.path.capture('{RUNAWAY}', 1)"}}]},
        {"rewrite": [{"path": {"regex": RUNAWAY, "to": "/x"}}]},
    ],
)
def test_a_step_whose_pattern_gives_up_refuses(start, phases):
    proxy = start(app(manifests.policy(**phases)))
    assert proxy.fetch("/" + BAIT).sent is None
    assert proxy.fetch("/b").status == 200


@pytest.mark.parametrize(
    "phases",
    [
        {"rewrite": [{"path": {"regex": r"(?=a)\X*+\d", "to": "/x"}}] * 300},
        {"access": [{"require": "request.path.split('').all(_, !'a'.matchesPattern('b'))"}] * 3},
    ],
)
def test_the_patterns_of_one_request_share_an_allowance(start, phases):
    proxy = start(app(manifests.policy(**phases)))
    assert proxy.fetch("/" + "a" * 1000).sent is None
    assert proxy.fetch("/a").status == 200


def test_a_bad_pattern_in_an_expression_is_found_before_any_request():
    with pytest.raises(ExpressionError, match="missing closing parenthesis"):
        compile_expression(r"request.path.matchesPattern('\\d(')")


@pytest.mark.parametrize(
    ("step", "target", "expected"),
    [
        ({"to": "/i.php", "query": "p=$1"}, "/u/a&b+c%20?x=1", "/i.php?p=a%26b%2Bc%20&x=1"),
        ({"to": "/$1", "keepQuery": False}, "/u/a?x=1", "/a"),
        ({"to": "/{{ request.query.v }}/$1"}, "/u/a?v=%3F%25", "/%3F%25/a?v=%3F%25"),
        ({"to": "/{{ request.query.v }}/$1"}, "/u/a?v=..", 400),
        ({"to": "/{{ request.query.v }}/$1"}, "/u/a", 400),
        ({"to": "/public/$1"}, "/u%2Fsecret", 400),
    ],
)
def test_a_rewrite_builds_its_target_from_groups_and_values(start, step, target, expected):
    proxy = start(app(manifests.policy(rewrite=[{"path": {"regex": "^/u/(.*)", **step}}])))
    response = proxy.fetch(target)
    assert (response.sent.target if response.sent else response.status) == expected


@pytest.mark.parametrize(
    ("to", "target", "location"),
    [
        ("https://new.example.com/$1", "/u/a%20b?x=1", "https://new.example.com/a%20b?x=1"),
        ("/$1", "/u/\\elsewhere.example", "/elsewhere.example"),
    ],
)
def test_a_rewrite_can_redirect(start, to, target, location):
    step = {"regex": "^/u/(.*)", "to": to, "redirect": 301}
    response = start(app(manifests.policy(rewrite=[{"path": step}]))).fetch(target)
    assert (response.status, response.header("location")) == (301, location)

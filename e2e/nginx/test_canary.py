import pytest

from e2e.nginx.site import cookie_in, shows


@pytest.fixture
def with_canary(site):
    service = site.service("next", site.backend("next"))

    def serve(annotations, main=None, paths=None, **options):
        canary = site.ingress({"canary": "true"} | annotations, {"/": "next"}, name="a", **options)
        site.serve(main or {}, service, canary, paths=paths)

    return serve


@shows("canary", "canary-by-header", "canary-by-cookie")
def test_header_then_cookie_then_weight(site, with_canary):
    rules = {"canary-by-header": "X-Try", "canary-by-cookie": "try"}
    with_canary(rules)
    assert site.who() == site.who("/", {"X-Try": "maybe"}) == "web"
    assert site.who("/", {"X-Try": "always", "Cookie": "try=never"}) == "next"
    assert site.who("/", {"X-Try": "never", "Cookie": "try=always"}) == "web"
    assert site.who("/", {"X-Try": "maybe", "Cookie": "try=always"}) == "next"
    with_canary(rules | {"canary-weight": "100"})
    assert site.who() == "next"
    assert site.who("/", {"X-Try": "never"}) == site.who("/", {"Cookie": "try=never"}) == "web"


@shows("canary-by-header-value", "canary-by-header-pattern")
def test_header_values(site, with_canary):
    def takers(*values):
        return [site.who("/", {"X-Try": value}) for value in values]

    with_canary({"canary-by-header": "X-Try", "canary-by-header-value": "it's"})
    assert takers("it's", "IT'S", "always") == ["next", "web", "web"]
    with_canary({"canary-by-header": "X-Try", "canary-by-header-pattern": r"eu-(?!9)\d{2}"})
    assert takers("x-eu-12", "eu-91", "always") == ["next", "web", "web"]


@shows("canary-weight", "canary-weight-total")
def test_weights(site, with_canary):
    for more in ({"canary-weight": "25"}, {"canary-weight": "250", "canary-weight-total": "1000"}):
        with_canary(more)
        with site.connect() as wire:
            takers = [wire.request("/", site.host).header("x-backend") for _ in range(300)]
        assert 35 < takers.count("next") < 120


@shows("affinity-canary-behavior")
@pytest.mark.parametrize(("behavior", "later"), [("sticky", {"next"}), ("legacy", {"next", "web"})])
def test_affinity_to_the_canary(site, with_canary, behavior, later):
    rules = {"canary-by-header": "X-Try", "canary-weight": "30"}
    with_canary(rules | {"affinity-canary-behavior": behavior}, {"affinity": "cookie"})
    cookie = cookie_in(site.get("/", {"X-Try": "always"}))
    assert {site.who("/", {"Cookie": f"{cookie.key}={cookie.value}"}) for _ in range(50)} == later


def test_the_main_ingress_guards_and_rewrites_for_its_canary(site, with_canary):
    main = {"allowlist-source-range": "127.0.0.2", "rewrite-target": "/new"}
    with_canary(
        {"canary-weight": "100", "upstream-vhost": "unused"}, main, {"/": "web", "/b": "web"}
    )
    assert site.who() == 403
    response = site.get(client="127.0.0.2")
    assert (response.header("x-backend"), response.echoed.target) == ("next", "/new")
    assert response.echoed.header("host") == site.host
    assert site.who("/b", client="127.0.0.2") == "web"


def test_a_canary_never_serves_without_its_own_guard(site, with_canary):
    with_canary({"canary-weight": "100", "allowlist-source-range": "10.0.0.0/8"})
    assert site.who() == "web"


def test_a_canary_needs_a_main_ingress_in_its_namespace(site, with_canary):
    with_canary({"canary-weight": "100"}, paths={"/other": "web"})
    assert site.who() == 404
    with_canary({"canary-weight": "100"}, namespace="stranger")
    assert site.who() == "web"

"""Compatibility mode's quirks, headers and ConfigMap."""

import gzip
import re

import pytest

from e2e.harness import manifests
from e2e.harness.processes import wait_until
from e2e.nginx.site import config_map, shows


def controller(**data):
    keys = {key.replace("_", "-"): value for key, value in data.items()}
    return config_map("ingress-nginx-controller", keys, "ingress-nginx")


@pytest.fixture(autouse=True)
def no_configuration_left_behind(compat):
    yield
    compat.apply(controller())


def test_an_open_ended_path_is_plain_text(site, compat):
    for each, longer in ((site, 404), (compat, "web")):
        each.serve({}, paths={"/a": "web"}, path_type="ImplementationSpecific")
        assert [each.who(path) for path in ("/a/b", "/ab", "/A")] == ["web", longer, 404]


def test_a_host_keeps_its_unmatched_paths(site, compat):
    for each, unmatched in ((site, "web"), (compat, 404)):
        each.serve({}, each.ingress(name="wild", host="*.example.com"), paths={"/a": "web"})
        assert [each.who("/b"), each.who("/b", host="other.example.com")] == [unmatched, "web"]


def test_of_equally_old_ingresses_the_last_by_name_wins(site, compat):
    for each, winner in ((site, "web"), (compat, "other")):
        other = each.service("other", each.backend("other"))
        each.serve({}, other, each.ingress({}, {"/": "other"}, name="later"))
        assert each.who() == winner


def test_any_tls_entry_redirects_all_hosts(site, compat):
    for each, status in ((site, 200), (compat, 308)):
        ingress = each.ingress()
        ingress["spec"]["tls"] = [{"hosts": ["elsewhere.example.org"]}]
        each.apply(ingress)
        assert each.get().status == status


def test_the_default_body_size(site, compat):
    for each, status in ((site, 204), (compat, 413)):
        each.web.answer = lambda wire, _: wire.respond(204)
        each.serve({})
        assert each.who(method="PUT", body=bytes((1 << 20) + 1)) == status
    policy = manifests.policy(namespace=compat.namespace, content={"proxy": {"maxBodySize": "2Mi"}})
    compat.serve({}, policy)
    assert compat.who(method="PUT", body=bytes((1 << 20) + 1)) == 204


def test_headers(compat):
    platform = manifests.platform_policy(rewrite=[{"headers": {"set": {"From_Platform": "1"}}}])
    compat.serve({}, platform)
    sent = {"X-Forwarded-For": "192.0.2.9", "X-Scheme": "https", "Proxy": "x", "With_Mark": "x"}
    response = compat.get("/", sent | {"X-Request-ID": "mine"})
    expected = {
        "x-real-ip": "127.0.0.1",
        "x-forwarded-for": "127.0.0.1",
        "x-original-forwarded-for": "192.0.2.9",
        "x-original-forwarded-host": None,
        "x-forwarded-host": compat.host,
        "x-forwarded-proto": "http",
        "x-forwarded-scheme": "http",
        "x-scheme": "http",
        "x-forwarded-port": "80",
        "x-request-id": "mine",
        "proxy": None,
        "with_mark": None,
        "from_platform": "1",
    }
    assert {name: response.echoed.header(name) for name in expected} == expected
    assert response.header("strict-transport-security") is None
    assert compat.get(host="nobody.example.org").header("server") is None


def test_the_config_map_gives_defaults_that_annotations_replace(compat):
    keys = controller(proxy_body_size="4", whitelist_source_range="127.0.0.1", ssl_redirect="false")
    own = {"proxy-body-size": "0", "allowlist-source-range": "127.0.0.2"}
    compat.serve({}, keys, compat.ingress(own, {"/own": "web"}, name="own"), tls="absent")
    upload = {"method": "PUT", "body": b"12345"}
    assert [compat.who(client="127.0.0.2"), compat.who(**upload)] == [403, 413]
    assert [compat.who("/own", client="127.0.0.2", **upload), compat.who("/own")] == ["web", 403]


def test_keys_for_all_ingresses(compat):
    keys = controller(
        hsts_max_age="60",
        hsts_preload="true",
        add_headers="ingress-nginx/out",
        proxy_set_headers="ingress-nginx/in",
        hide_headers="X-Backend",
        enable_underscores_in_headers="true",
        use_gzip="true",
        http_redirect_code="301",
        limit_req_status_code="429",
        block_cidrs="127.0.0.9",
    )
    going_out = config_map("out", {"X-Id": "$req_id", "X-Bad": "$nonsense"}, "ingress-nginx")
    going_in = config_map("in", {"X-Client": "$remote_addr"}, "ingress-nginx")
    limited = compat.ingress({"limit-rpm": "1"}, name="limited", host="limited.example.org")
    compat.serve({}, keys, going_out, going_in, limited, tls="absent")
    assert compat.redirect("/a") == (301, f"https://{compat.host}/a")
    response = compat.get_tls("/", {"A_B": "1", "Accept-Encoding": "gzip"})
    response.body = gzip.decompress(response.body)
    seen = response.echoed
    assert (seen.header("a_b"), seen.header("x-client")) == ("1", "127.0.0.1")
    assert response.header("strict-transport-security") == "max-age=60; includeSubDomains; preload"
    assert response.header("x-id") == seen.header("x-request-id")
    assert response.header("x-backend") is response.header("x-bad") is None
    assert [compat.who(host="limited.example.org") for _ in range(7)][-1] == 429
    assert compat.who(host="limited.example.org", client="127.0.0.9") == 403


@shows("enable-global-auth")
def test_global_auth(compat):
    def refuse_this_site(wire, request):
        wire.respond(401 if compat.host in request.header("x-original-url") else 200)

    judge = compat.backend("judge", answer=refuse_this_site)
    keys = controller(
        global_auth_url=f"http://{judge.address}/", global_auth_signin="https://sso.example/"
    )
    free = compat.ingress({"enable-global-auth": "false"}, {"/free": "web"}, name="free")
    own = compat.ingress({"auth-url": f"http://{judge.address}/own"}, {"/own": "web"}, name="own")
    compat.serve({}, keys, free, own)
    assert [compat.who(path) for path in ("/", "/free", "/own")] == [302, "web", 401]


def test_neither_a_typo_nor_a_deletion_opens_or_closes_everything(compat):
    def verdicts(*objects):
        compat.serve({}, *objects)
        return [compat.who(), compat.who(client="127.0.0.2")]

    assert verdicts(controller(whitelist_source_range="127.0.0.1")) == ["web", 403]
    assert verdicts(controller(whitelist_source_range="127.0.0.1/99")) == ["web", 403]
    assert verdicts() == ["web", 403]
    assert verdicts(controller()) == ["web", "web"]


def test_any_policy_outranks_the_defaults(compat):
    compat.web.answer = lambda wire, _: wire.respond(204)
    compat.serve({}, manifests.platform_policy(content={"proxy": {"maxBodySize": "2Mi"}}))
    assert compat.who(method="PUT", body=bytes((1 << 20) + 1)) == 204


def test_the_access_log(compat):
    compat.serve({})
    compat.get("/logged", {"User-Agent": "probe"})
    line = r'127.0.0.1 - - \[.+\] "GET /logged HTTP/1.1" 200 \d+ "-" "probe" .* '
    line += rf"\[{compat.namespace}-web-80\]"
    log = compat.gateway.folder / "access.log"
    assert wait_until(lambda: re.search(line, log.read_text()), "ingress-nginx's line")


@pytest.mark.parametrize(
    "annotations",
    [
        {"whitelist-source-range": "127.0.0.0/8"},
        {"denylist-source-range": "203.0.113.0/24"},
        {"limit-rps": "100", "limit-whitelist": "127.0.0.0/8"},
        {"configuration-snippet": "if ($remote_addr !~ ^127) { return 404; }"},
        {"server-snippet": "location /inside { allow 10.0.0.0/8; deny all; }"},
    ],
    ids=lambda annotations: next(iter(annotations)),
)
def test_an_untrusted_balancers_address_is_not_taken_for_its_clients(compat, annotations):
    keys = controller(use_forwarded_headers="true", proxy_real_ip_cidr="127.0.0.1")
    compat.serve(annotations, keys, compat.ingress(name="open", host="open.example.org"))
    forwarded = {"X-Forwarded-For": "203.0.113.9"}
    refusal = compat.get("/inside", forwarded)
    assert refusal.status == 403 and b"--trusted-proxy" in refusal.body
    assert compat.who() == compat.who("/", forwarded, client="127.0.0.2") == "web"
    assert compat.who("/", forwarded, host="open.example.org") == "web"


def test_lists_of_networks_may_be_longer_than_an_expression(compat):
    many = ",".join([*(f"10.{n // 256}.{n % 256}.0/24" for n in range(1000)), "127.0.0.1"])
    keys = controller(use_forwarded_headers="true", proxy_real_ip_cidr=many)
    compat.serve({"limit-rpm": "1", "limit-burst-multiplier": "1", "limit-whitelist": many}, keys)
    assert [compat.who() for _ in range(3)] == ["web"] * 3
    assert [compat.who(client="127.0.0.2") for _ in range(3)] == ["web", "web", 503]
    assert compat.who("/", {"X-Forwarded-For": "203.0.113.9"}) == 403

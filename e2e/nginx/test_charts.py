"""Ingresses such as well-known charts and guides produce, all served by one gateway."""

from contextlib import ExitStack
from pathlib import Path
from types import SimpleNamespace

import pytest
import yaml

from e2e.harness import manifests
from e2e.harness.backends import Echo
from e2e.harness.wire import head
from e2e.nginx.site import cookie_in

CHARTS = sorted(Path(__file__).with_name("charts").glob("*.yaml"))
LARGE = bytes(2 << 20)


def oauth2_proxy(wire, request):
    if request.target != "/oauth2/auth":
        wire.respond(200, "X-Backend: oauth2-proxy")
    elif request.header("cookie") == "session=ann":
        wire.respond(202, "X-Auth-Request-User: ann")
    else:
        wire.respond(401)


@pytest.fixture(scope="module")
def charts(compat_gateway, root_authority):
    special = {
        "oauth2-proxy": {"answer": oauth2_proxy},
        "argo-ui": {"tls": root_authority.issue("self-signed").server_context()},
    }
    text = "---\n".join(path.read_text() for path in CHARTS)
    used = {
        path["backend"]["service"]["name"]: ingress["metadata"]["namespace"]
        for ingress in yaml.safe_load_all(text)
        for path in ingress["spec"]["rules"][0]["http"]["paths"]
    }

    def get(host, target="/", headers=None, **options):
        with compat_gateway.connect_tls(f"{host}.example.com") as wire:
            return wire.request(target, f"{host}.example.com", headers=headers, **options)

    def plain(host, target="/", **options):
        return compat_gateway.request(target, f"{host}.example.com", **options)

    with ExitStack() as stack:
        pods = {name: stack.enter_context(Echo(name, **special.get(name, {}))) for name in used}
        services = [manifests.service(name, pods[name], namespace=used[name]) for name in used]
        compat_gateway.apply(text.replace("127.0.0.1:4180", pods["oauth2-proxy"].address), services)
        yield SimpleNamespace(get=get, plain=plain, pods=pods, gateway=compat_gateway)


def taker(response):
    return response.header("x-backend") or response.status


def redirect(response):
    return response.status, response.header("location")


def test_argo_cd(charts):
    assert redirect(charts.plain("argo", "/applications/")) == (
        308,
        "https://argo.example.com/applications",
    )
    page = charts.get("argo")
    assert taker(page) == "argo-ui"
    assert page.header("strict-transport-security") == "max-age=31536000; includeSubDomains"
    charts.pods["argo-grpc"].answer = lambda wire, _: wire.close()
    charts.get("grpc.argo")
    assert charts.pods["argo-grpc"].requests[0].line == "PRI * HTTP/2.0"


def test_grafana_behind_oauth2_proxy(charts):
    sign_in = "https://watch.example.com/oauth2/start?rd=%2Fgrafana%2Fd%3Fid%3D1"
    assert redirect(charts.get("watch", "/grafana/d?id=1")) == (302, sign_in)
    assert taker(charts.get("watch", "/oauth2/start")) == "oauth2-proxy"
    sent = {"Cookie": "session=ann", "X-Auth-Request-Email": "admin@example.com"}
    seen = charts.get("watch", "/grafana/d?id=1", sent).echoed
    assert seen.target == "/d?id=1"
    assert [seen.header(f"x-auth-request-{name}") for name in ("user", "email")] == ["ann", None]


def test_harbor(charts):
    charts.pods["harbor-core"].answer = lambda wire, _: wire.respond(202, "X-Backend: core")
    assert (
        taker(charts.get("registry", "/v2/a/blobs/uploads/1", method="PUT", body=LARGE)) == "core"
    )
    assert redirect(charts.get("registry", "/v2")) == (301, "https://registry.example.com/v2/")
    assert taker(charts.get("registry", "/config")) == "harbor-portal"


def test_gitlab(charts):
    target = "/api/v4/projects/group%2Fproject/repository/files/a%2Eb"
    seen = charts.get("git", target, method="POST", body=b"x" * len(LARGE)).echoed
    assert (seen.target, len(seen.body)) == (target, len(LARGE))
    assert seen.header("x-forwarded-proto") == "https"
    assert taker(charts.get("git", "/-/kubernetes-agent/x")) == "gitlab-agent"


def test_keycloak(charts):
    response = charts.get("id", "/realms/main", {"Cookie": "state=" + "x" * 16_000})
    assert (cookie_in(response).key, cookie_in(response)["max-age"]) == ("KC_ROUTE", "172800")
    assert response.echoed.header("x-forwarded-host") == "id.example.com"
    assert [charts.get("id", path).status for path in ("/admin/", "/administrator")] == [403, 403]
    charts.pods["keycloak"].answer = lambda wire, _: wire.respond(200, "X-Token: " + "t" * 40_000)
    assert len(charts.get("id").header("x-token")) == 40_000


def test_minio(charts):
    target = "/bucket/a//b%20c+d%2B?X-Amz-Signature=a%2Fb&uploads"
    seen = charts.plain("s3", target, method="PUT", body=b"x" * len(LARGE)).echoed
    assert (seen.target, seen.header("host")) == (target, "s3.example.com")
    upgrade = ("Connection: Upgrade", "Upgrade: websocket")
    switched = head("HTTP/1.1 101 Switching Protocols", *upgrade)
    charts.pods["minio-console"].answer = lambda wire, _: wire.send(switched, b"hello")
    with charts.gateway.connect_tls("console.example.com") as wire:
        wire.send(head("GET /ws HTTP/1.1", "Host: console.example.com", *upgrade))
        assert (wire.read_head().status, wire.read(5)) == (101, b"hello")


def test_nextcloud(charts):
    discovery = charts.get("cloud", "/.well-known/caldav")
    assert redirect(discovery) == (301, "https://cloud.example.com/remote.php/dav")
    seen = charts.get("cloud", "/.well-known/webfinger?a").echoed
    assert seen.target == "/index.php/.well-known/webfinger?a"
    assert charts.get("cloud", "/config/config.php").status == 403
    listing = charts.get("cloud", "/remote.php/dav", method="PROPFIND", body=b"x" * len(LARGE))
    assert (taker(listing), listing.header("access-control-allow-origin")) == ("nextcloud", "*")


def test_argo_rollouts(charts):
    sent = ({}, {"X-Canary": "early"}, {"X-Canary": "always"})
    takers = [taker(charts.plain("shop", headers=headers)) for headers in sent]
    assert takers == ["shop-stable", "shop-canary", "shop-stable"]


def test_cert_manager(charts):
    assert taker(charts.plain("wiki", "/.well-known/acme-challenge/Zm9v_b-4r")) == "solver"
    assert charts.plain("wiki", "/.well-known/acme-challenge/other").status == 308
    assert charts.get("wiki").status == 403

"""Response headers, error pages and logs."""

import time

from e2e.harness import manifests
from e2e.nginx.site import shows
from e2e.observability.test_traces import Receiver


def answering(site, *headers):
    site.web.answer = lambda wire, request: wire.respond(int(request.target[1:4]), *headers)


@shows("custom-headers")
def test_custom_headers_follow_their_config_map(site):
    annotations = {"custom-headers": f"{site.namespace}/headers"}
    site.serve(annotations)
    assert site.who() == 503
    for value in ("$host {{ request.host }}", "second"):
        site.serve(annotations, site.config_map("headers", {"X-Backend": value}))
        assert site.who() == value


@shows("default-backend")
def test_default_backend_stands_in_for_a_service_with_no_endpoints(site):
    spare = site.service("spare", site.backend("spare"))
    site.serve({"default-backend": "spare"}, spare)
    assert site.who() == "web"
    site.serve({"default-backend": "spare"}, spare, endpoints=[])
    seen = site.seen("/a", {"X-Code": "200"})
    assert (seen.target, seen.header("x-code")) == ("/a", "503")


PAGES = {"default-backend": "pages", "custom-http-errors": "401,403, 404,502"}


def with_pages(site, annotations, *objects):
    def answer(wire, request):
        wire.respond(int(request.header("x-code")), body=b"sorry")

    pages = site.backend("pages", answer=answer)
    site.serve(PAGES | annotations, site.service("pages", pages), *objects)
    return pages


@shows("custom-http-errors")
def test_error_pages(site):
    answering(site, "WWW-Authenticate: Basic")
    pages = with_pages(site, {})
    response = site.get("/404?a", {"Accept": "text/html"}, method="POST", body=b"data")
    assert (response.status, response.body) == (404, b"sorry")
    (asked,) = pages.requests
    assert (asked.method, asked.target, asked.body) == ("GET", "/", b"")
    names = ("format", "original-uri", "namespace", "ingress-name", "service-name", "service-port")
    told = [asked.header(f"x-{name}") for name in names]
    assert told == ["text/html", "/404?a", site.namespace, "app", "web", "80"]
    assert site.get("/500").body == b""
    assert site.get("/401").header("www-authenticate") == "Basic"
    site.web.close()
    assert (site.get().status, site.get().body) == (502, b"sorry")
    pages.close()
    assert site.who() == 502


@shows("disable-proxy-intercept-errors")
def test_error_pages_for_the_proxys_own_errors_only(site):
    answering(site)
    more = {"disable-proxy-intercept-errors": "true", "denylist-source-range": "127.0.0.2"}
    with_pages(site, more)
    assert [site.get("/403", client=c).body for c in ("127.0.0.1", "127.0.0.2")] == [b"", b"sorry"]


def test_a_tenants_page_never_hears_of_what_the_platform_refused(site):
    pages = with_pages(
        site, {}, manifests.platform_policy(access=[{"require": "!request.under('/x')"}])
    )
    assert (site.who("/x"), pages.requests) == (403, [])


@shows("proxy-redirect-from", "proxy-redirect-to")
def test_proxy_redirect(site):
    answering(site, f"Location: http://{site.host}:8080/next?a")
    site.serve(
        {"proxy-redirect-from": "http://$host:8080/", "proxy-redirect-to": "https://$host/a/"}
    )
    assert site.redirect("/302") == (302, f"https://{site.host}/a/next?a")


@shows("proxy-cookie-domain", "proxy-cookie-path")
def test_proxy_cookies(site):
    answering(site, "Set-Cookie: a=1; Domain=inner.svc; Path=/in/x")
    site.serve({"proxy-cookie-domain": "inner.svc example.com", "proxy-cookie-path": "/in/ /out/"})
    assert site.get("/200").header("set-cookie") == "a=1; Domain=example.com; Path=/out/x"


@shows("enable-access-log")
def test_access_log_off(site):
    site.serve({"enable-access-log": "false"}, site.ingress({}, {"/heard": "web"}, name="heard"))
    assert site.who("/unheard") == site.who("/heard") == "web"
    site.gateway.logged(f"{site.namespace}/heard")
    assert "/unheard" not in str(site.gateway.access_log())


@shows("enable-rewrite-log")
def test_rewrite_log(site):
    site.serve({"enable-rewrite-log": "true", "rewrite-target": "/new"})
    site.get("/before-rewriting")
    assert site.gateway.logged("/before-rewriting")["fields"] == {"rewrittenPath": "/new"}


@shows("enable-opentelemetry", "opentelemetry-trust-incoming-span", "opentelemetry-operation-name")
def test_tracing(run_gateway, own, site):
    receiver = own(Receiver())
    options = [f"--otlp-endpoint=http://{receiver.address}", "--trace-percent=0"]
    site.gateway = run_gateway(arguments=options)
    traced = {"enable-opentelemetry": "true", "opentelemetry-operation-name": "$request_method it"}
    wary = site.ingress({"opentelemetry-trust-incoming-span": "false"}, {"/wary": "web"}, name="b")
    site.serve(traced, wary)
    trace = "ab" * 16
    sent = {"traceparent": f"00-{trace}-{'cd' * 8}-01"}
    assert trace in site.seen("/", sent).header("traceparent")
    assert trace not in site.seen("/wary", sent).header("traceparent")
    site.get("/new")
    assert receiver.span("/new").name == "GET it"


@shows("configuration-snippet", "server-snippet", "auth-snippet")
def test_snippets(site):
    judge = site.backend("judge")
    annotations = {
        "configuration-snippet": 'more_set_headers "X-Started: t=${msec}";',
        "server-snippet": "location = /gone { return 410; }",
        "auth-url": f"http://{judge.address}/",
        "auth-snippet": "proxy_set_header X-Asked-For $host;",
    }
    site.serve(annotations)
    assert abs(float(site.get().header("x-started")[2:]) - time.time()) < 60
    assert judge.requests[0].header("x-asked-for") == site.host
    assert site.who("/gone") == 410

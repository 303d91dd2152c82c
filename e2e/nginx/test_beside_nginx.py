"""Where ingress-nginx leaves the outcome to nginx itself, real nginx and Phasegate must agree.

Each case has annotations, the directives that they stand for, and the requests to compare.
"""

import socket
from types import SimpleNamespace

import pytest

from e2e.harness.nginx import running_nginx
from e2e.harness.processes import free_port
from e2e.harness.wire import PATIENCE, Wire
from e2e.nginx.test_access import BASIC, HASH, PASSWORD

pytestmark = pytest.mark.debian

CONFIGURATION = """
daemon off; master_process off; pid nginx.pid; error_log error.log;
events {}
http {
  client_body_temp_path .; proxy_temp_path .; fastcgi_temp_path .; uwsgi_temp_path .;
  scgi_temp_path .; access_log off; port_in_redirect off; proxy_redirect off;
  limit_req_zone $binary_remote_addr zone=minute:1m rate=1r/m;
  upstream pods { PODS }
  server {
    listen 127.0.0.1:PORT;
    location = /_auth {
      internal; proxy_pass_request_body off; proxy_set_header Content-Length "";
      proxy_pass http://JUDGE/;
    }
    location WHERE { DIRECTIVES proxy_pass http://pods; }
  }
}
"""
AUTH = {"auth-url": "http://JUDGE/"}
ASK_PASSWORD = "auth_basic x; auth_basic_user_file users;"
OFFICE = "allow 127.0.0.2; deny all;"
PATTERN = "/a/(.*)"


def rewriting(target):
    directives = f'rewrite "(?i){PATTERN}" {target} break;'
    targets = ("/a/b?q=1", "/A/b", "/a//b/../c", "/x/a/b")
    return {"rewrite-target": target}, directives, [{"target": each} for each in targets], PATTERN


def logins(*more):
    sent = ({}, PASSWORD, *more)
    return [{"client": c, "headers": h} for c in ("127.0.0.1", "127.0.0.2") for h in sent]


CASES = {
    "rewrite": rewriting("/new/$1$2"),
    "rewrite with a query": rewriting("/i?p=$1"),
    "rewrite that drops the query": rewriting("/$1?"),
    "rewrite to a URL": rewriting("https://new.example/$1"),
    "final slash": (
        {},
        "",
        [{"target": t} for t in ("/a", "/a?q", "/a/", "/a//b", "/%61/")],
        "/a/",
    ),
    "body size": (
        {"proxy-body-size": "1k"},
        "client_max_body_size 1k;",
        [{"method": "PUT", "body": bytes(size)} for size in (1024, 1025)],
    ),
    "burst": ({"limit-rpm": "1"}, "limit_req zone=minute burst=5 nodelay;", [{}] * 9),
    "refusals use up the limit": (
        {"limit-rpm": "1"} | BASIC,
        "limit_req zone=minute burst=5 nodelay;" + ASK_PASSWORD,
        [{}] * 6 + [{"headers": PASSWORD}],
    ),
    "verdicts": (
        AUTH,
        "auth_request /_auth;",
        [{"headers": {"X-Verdict": str(status)}} for status in (200, 204, 302, 401, 403, 404, 500)],
    ),
    "address, password, service": (
        {"allowlist-source-range": "127.0.0.2"} | BASIC | AUTH,
        f"{OFFICE} {ASK_PASSWORD} auth_request /_auth;",
        logins(PASSWORD | {"X-Verdict": "403"}, {"X-Verdict": "403"}),
    ),
    "satisfy any": (
        {"allowlist-source-range": "127.0.0.2", "satisfy": "any"} | BASIC,
        f"satisfy any; {OFFICE} {ASK_PASSWORD}",
        logins(),
    ),
    "target as sent": ({}, "", [{"target": t} for t in ("/a//b", "/%61%2Fb?c=%26", "/a;b/?")]),
    "silence and hanging up": (
        {"proxy-read-timeout": "1", "proxy-next-upstream": "off"},
        "proxy_read_timeout 1s; proxy_next_upstream off;",
        [{"headers": {"X-Fault": fault}} for fault in ("silence", "hang-up")],
    ),
    "attempts after hanging up": (
        {},
        "proxy_next_upstream_tries 3;",
        [
            {"headers": {"X-Fault": "hang-up"}},
            {"headers": {"X-Fault": "hang-up"}, "method": "POST", "body": b""},
        ],
    ),
    "attempts": (
        {"proxy-next-upstream": "error http_503", "proxy-next-upstream-tries": "2"},
        "proxy_next_upstream error http_503; proxy_next_upstream_tries 2;",
        [
            {"headers": {"X-Status": "503"}},
            {"headers": {"X-Status": "500"}},
            {"headers": {"X-Status": "503"}, "method": "POST", "body": b""},
        ],
    ),
}


def answering(header):
    def answer(wire, request):
        if request.header("x-fault") == "silence":
            wire.read_to_end()
        elif request.header("x-fault"):
            wire.close()
        else:
            wire.respond(int(request.header(header) or 200))

    return answer


@pytest.mark.parametrize("name", CASES)
def test_nginx_agrees(compat, own, tmp_path, name):
    annotations, directives, requests, path = (*CASES[name], "/")[:4]
    judge = compat.backend("judge", answer=answering("x-verdict"))
    pods = [compat.backend(f"pod-{n}", answer=answering("x-status")) for n in range(3)]
    compat.serve(
        {key: value.replace("JUDGE", judge.address) for key, value in annotations.items()},
        compat.secret("users", {"auth": b"ann:" + HASH}),
        paths={path: "web"},
        endpoints=pods,
        path_type="ImplementationSpecific",
    )

    port, text = free_port(), CONFIGURATION
    for mark, value in {
        "PODS": "".join(f"server {pod.address} max_fails=0;" for pod in pods),
        "PORT": str(port),
        "JUDGE": judge.address,
        "WHERE": f'~* "^{path}"' if path == PATTERN else path,
        "DIRECTIVES": directives,
    }.items():
        text = text.replace(mark, value)
    (tmp_path / "users").write_bytes(b"ann:" + HASH)
    own(running_nginx(tmp_path, text, port))

    def observe(port, target="/", client="127.0.0.1", **options):
        with Wire(socket.create_connection(("127.0.0.1", port), PATIENCE, (client, 0))) as wire:
            response = wire.request(target, compat.host, **options)
        arrived = [pod.requests.pop().target for pod in pods if pod.requests]
        return SimpleNamespace(status=response.status, to=response.header("location"), at=arrived)

    ours = [observe(compat.gateway.http_port, **request) for request in requests]
    assert ours == [observe(port, **request) for request in requests]

"""The cases of snippets.yaml, as Ingresses and as nginx's configuration, and how to ask both."""

import json
from pathlib import Path

import yaml

from e2e.harness import manifests

CASES = yaml.safe_load(Path(__file__).with_name("snippets.yaml").read_text())
PREFIX = "nginx.ingress.kubernetes.io/"

_OWN_HEADERS = ("x-forwarded", "x-real-ip", "x-request-id", "x-scheme", "x-original", "x-seen")


def answer(wire, request):
    """The application, and under /verify the service that `auth-url` names."""
    if request.target == "/verify":
        user = (request.header("cookie") or "").removeprefix("session=")
        granted = f"X-Auth-Request-User: {user}", f"Authorization: {request.header('x-group')}"
        wire.respond(200 if user else 401, *granted)
        return
    seen = json.dumps([request.target, *_shown(request, "authorization")])
    if request.target == "/moved":
        wire.respond(302, "Location: http://app.internal/new", f"X-Seen: {seen}")
        return
    status = 404 if request.target.startswith("/missing") else 200
    media_type = "Content-Type: application/json"
    own = ("X-Powered-By: app", "X-Debug: 1") if "header" in request.header("host") else ()
    wire.respond(status, media_type, *own, f"X-Seen: {seen}")


def host_of(name):
    return f"{name}.example.com"


def ingress(name, backend):
    case = CASES[name]
    annotations = {PREFIX + key: case[key] for key in case.keys() - {"path", "requests"}}
    if "auth-url" in case:
        annotations[f"{PREFIX}auth-url"] = f"http://{backend.address}/verify"
    paths = {case.get("path", "/"): "web"}
    return manifests.ingress(
        name, host_of(name), paths, path_type="ImplementationSpecific", annotations=annotations
    )


def server_block(name, port, backend):
    """The parts of ingress-nginx's server that a snippet can notice, in the same order."""
    case = CASES[name]
    path, target = case.get("path", "/"), case.get("rewrite-target")
    return f"""
    server {{
      listen 127.0.0.1:{port}; server_name {host_of(name)};
      {case.get("server-snippet", "")}
      location = /_auth {{
        internal;
        {case.get("auth-snippet", "")}
        proxy_pass http://{backend.address}/verify;
      }}
      location {f'~* "^{path}"' if target else path} {{
        {"auth_request /_auth;" if "auth-url" in case else ""}
        proxy_set_header Host $http_host;
        {case.get("configuration-snippet", "")}
        {f'rewrite "(?i){path}" {target} break;' if target else ""}
        proxy_pass http://{backend.address};
      }}
    }}"""


def observe(wire, name, request):
    """What became of `request`, on one line."""
    start, *lines = request.split(" | ")
    method, _, target = start.rpartition(" ")
    headers = dict(line.split(": ", 1) for line in lines)
    headers["X-Forwarded-For"] = headers.pop("From", "192.0.2.1")
    response = wire.request(target, host_of(name), method=method or "GET", headers=headers)
    seen = json.loads(response.header("x-seen") or "[]")
    shown = _shown(response, "location", "cache-control")
    if not seen and response.status == 200:
        shown += [response.header("content-type"), repr(response.body.decode())]
    text = str(response.status)
    for mark, parts in ((">", seen), ("<", shown)):
        text += f" {mark} {' | '.join(parts)}" if parts else ""
    return text


def _shown(message, *more):
    pairs = ((name.lower(), value) for name, value in message.headers)
    return sorted(
        f"{name}: {value}"
        for name, value in pairs
        if name in more or (name.startswith("x-") and not name.startswith(_OWN_HEADERS))
    )

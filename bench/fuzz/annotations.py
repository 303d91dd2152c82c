"""Whatever an annotation says, the renderer judges it and the proxy can build the result."""

import re
import time
from contextlib import ExitStack
from functools import cache

import msgspec

from e2e.harness import manifests
from phasegate_core.snapshot import Update
from phasegate_operator.render import ObjectKey, Renderer, Settings
from phasegate_operator.render.interface import NginxSettings
from phasegate_operator.render.nginx.row import PREFIX
from phasegate_operator.render.nginx.table import ROWS
from phasegate_proxy import limiter
from phasegate_proxy.policies import CompiledPolicy
from phasegate_proxy.steps.context import Services

# Annotations as NAME=VALUE, with null bytes between them.
SEEDS = [
    *(f"{row.name}={row.default or 1}".encode() for row in ROWS.values()),
    b"rewrite-target=/$2?a=$arg_b\0use-regex=true\0x-forwarded-prefix=/x",
    b"limit-rps=5\0limit-burst-multiplier=2\0limit-allowlist=10.0.0.0/8, ::1",
    b"global-rate-limit=5\0global-rate-limit-window=1m\0global-rate-limit-key=${http_x}-$host",
    b"enable-cors=true\0cors-allow-origin=https://*.a.test\0cors-allow-headers=A, B",
    b"auth-url=http://a.test/$request_uri\0auth-signin=https://$host/in\0auth-cache-key=$cookie_a",
    b"affinity=cookie\0session-cookie-name=a\0session-cookie-max-age=9\0session-cookie-path=/",
    b"permanent-redirect=https://a.test$request_uri\0upstream-hash-by=$uri\0upstream-vhost=$host",
    b'configuration-snippet=more_set_headers "A: $host";\nif ($uri ~* "^/a") { return 403; }',
    b"server-snippet=location /a { deny all; }\nrewrite ^/(.*)$ /b/$1 break; set $a 'b';",
]

_ANNOTATION = re.compile(r"([a-z-]+)=([^\0]*)")
_for_good = ExitStack()


@cache
def _services() -> Services:
    settings = _for_good.enter_context(limiter.prepare(None, 1))
    return Services(limiter.Limiter(settings, 0), time.time)


def check(data: bytes) -> None:
    found = _ANNOTATION.findall(data.decode(errors="replace"))
    ingress = manifests.ingress(
        paths={"/a(/|$)(.*)": "web"},
        path_type="ImplementationSpecific",
        annotations={PREFIX + name: value for name, value in found},
    )
    key = ObjectKey("Ingress", manifests.NAMESPACE, "app")
    renderer = Renderer(Settings(nginx=NginxSettings(compat=len(data) % 2 == 1)))
    rendered = renderer.render({key: ingress}, 0)
    assert rendered.statuses[key]
    update = msgspec.msgpack.decode(msgspec.msgpack.encode(rendered.update), type=Update)
    for name, policy in update.policies.items():
        CompiledPolicy(name, policy, _services())

"""What a mirror's copy of a request looks like, and where it goes."""

from copy import copy
from urllib.parse import urlsplit

from msgspec.structs import replace

from phasegate_core import snapshot
from phasegate_core.expressions import EvaluationError
from phasegate_core.paths import Path
from phasegate_core.spec.upstream import Mirror
from phasegate_core.templates import compile_template
from phasegate_proxy import fields
from phasegate_proxy.request import Request
from phasegate_proxy.upstream.backends import Backend, Backends
from phasegate_proxy.urls import compile_url

_without_host = fields.remover([b"host"])
_without_length = fields.remover([b"content-length"])


class Copying:
    def __init__(self, settings: Mirror, service: str | None) -> None:
        """`service` is the key of the backend, unless `settings` has a URL."""
        self.service = service
        self.percent = settings.percent
        self.has_body = settings.body
        self._url = compile_url(settings.url) if settings.url else None
        self._origin = urlsplit((settings.url or "").strip().partition("{{")[0])
        host = (settings.host or self._origin.netloc).strip()
        self._host = compile_template(host, escape=fields.escape) if host else None
        self._backend: Backend | None = None

    def backend(self, backends: Backends) -> Backend:
        if self.service:
            return backends.get(self.service)
        if self._backend is None:
            origin = self._origin
            name, tls = origin.hostname or "", origin.scheme == "https"
            self._backend = Backend(f"{origin.scheme}://{origin.netloc}", backends)
            self._backend.update(
                snapshot.Backend(
                    endpoints=((name, origin.port or (443 if tls else 80)),),
                    tls=tls,
                    server_name=name,
                    restricted=backends.destinations.restricts_tenants,
                )
            )
        return self._backend

    def duplicate(self, request: Request) -> Request | None:
        """None if its body was not kept whole, or a template has no value."""
        body = request.body if self.has_body else None
        if body and (body.kept is None or body.trailers is None):
            return None
        twin = replace(request, body=copy(body))
        if request.body and not body:
            twin.headers = _without_length(twin.headers) + b"\r\nContent-Length: 0"
        try:
            if self._host:
                twin.headers = fields.line(b"Host", self._host(request)) + _without_host(
                    twin.headers
                )
            if self._url:
                url, mark, query = self._url(request).partition(b"?")
                path = b"/" + url.partition(b"//")[2].partition(b"/")[2]
                twin.path, twin.query = Path(path, ""), mark + query
        except EvaluationError:
            return None
        return twin

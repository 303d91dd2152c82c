"""What a Service is told when it answers in a backend's place, as `fallback` or `errorPages`."""

from msgspec.structs import replace

from phasegate_core.paths import read_path
from phasegate_proxy import fields
from phasegate_proxy.request import Request

_ROOT = read_path(b"/")
_NAMES = (
    b"X-Code",
    b"X-Format",
    b"X-Original-URI",
    b"X-Namespace",
    b"X-Ingress-Name",
    b"X-Service-Name",
    b"X-Service-Port",
)
_without_told = fields.remover(_NAMES)
_without_body = fields.remover(
    (b"content-length", b"content-type", b"range", b"if-none-match", b"if-modified-since")
)
_accepted = fields.finder(b"accept")
_ADVICE = (b"www-authenticate", b"retry-after")


def told(request: Request, status: int) -> bytes:
    """The request's headers, with those that say what went wrong, and where."""
    namespace, _, ingress = (request.route.location.source if request.route else "").partition("/")
    names = (namespace, ingress, request.service_name, request.service_port)
    accepted = b", ".join(_accepted(request.headers))
    values = (b"%d" % status, accepted, request.target, *map(str.encode, names))
    lines = (fields.line(name, value) for name, value in zip(_NAMES, values, strict=True) if value)
    return _without_told(request.headers) + b"".join(lines)


def page_request(request: Request, status: int) -> Request:
    return replace(
        request,
        method=b"HEAD" if request.method == b"HEAD" else b"GET",
        path=_ROOT,
        query=b"",
        headers=_without_body(told(request, status)),
        body=None,
        upgrade=b"",
    )


def advice_in(headers: bytes) -> bytes:
    """The headers of an error that the client still needs once a page has replaced it."""
    return b"".join(
        fields.line(*pair) for pair in fields.split(headers) if pair[0].lower() in _ADVICE
    )

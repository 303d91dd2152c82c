"""The proxy's own answers, in the form that a gRPC client understands."""

from urllib.parse import quote

from phasegate_proxy import fields
from phasegate_proxy.request import Reply, refusal

CONTENT_TYPE = b"application/grpc"

_UNKNOWN = 2
_CODES = {
    400: 13,  # INTERNAL
    401: 16,  # UNAUTHENTICATED
    403: 7,  # PERMISSION_DENIED
    404: 12,  # UNIMPLEMENTED
    408: 4,  # DEADLINE_EXCEEDED
    413: 8,  # RESOURCE_EXHAUSTED
    414: 8,
    421: 14,  # UNAVAILABLE
    429: 8,
    431: 8,
    500: 13,
    502: 14,
    503: 14,
    504: 4,
}
_without_content_type = fields.remover([b"content-type"])


def trailers(reply: Reply) -> bytes:
    code = _CODES.get(reply.status, _UNKNOWN)
    text = (reply.body or refusal(reply.status).body)[:1024].strip()
    message = quote(text, safe=" :,'")
    return f"\r\ngrpc-status: {code}\r\ngrpc-message: {message}".encode()


def only_trailers(reply: Reply) -> bytes:
    """The head of a 200 that ends the call at once."""
    content_type = fields.line(b"Content-Type", CONTENT_TYPE)
    return _without_content_type(reply.headers) + content_type + trailers(reply)

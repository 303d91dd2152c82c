"""A request's method and target, whichever protocol carried them."""

import re

from msgspec import Struct

from phasegate_core.paths import BadPathError, Path, read_path
from phasegate_proxy.wire.heads import MalformedError

MAX_TARGET_BYTES = 16 * 1024
METHOD = rb"[!#$%&'*+.^_`|~0-9A-Z-]{1,64}"
"""No lower case: some backends take `delete` for DELETE, which a guard on the method would not."""
TARGET = rb"[^\0- \x7f]+"

_ABSOLUTE_TARGET = re.compile(rb"(?i:https?)://([^/?]+)/?(.*)")


class RequestLine(Struct, frozen=True, gc=False):
    method: bytes
    target: bytes
    """The path and query as they were sent."""
    protocol: str
    path: Path
    query: bytes
    authority: bytes | None
    """The host of an absolute target, which takes the place of the Host header."""


def read_request_line(method: bytes, target: bytes, protocol: str) -> RequestLine:
    """`method` and `target` match the patterns above. Raises `MalformedError`."""
    if len(target) > MAX_TARGET_BYTES:
        raise MalformedError(f"the target is longer than {MAX_TARGET_BYTES} bytes", 414)
    if method == b"CONNECT":
        raise MalformedError("this is not a forward proxy", 405)
    authority = None
    if target[:1] != b"/":
        if target == b"*" and method == b"OPTIONS":
            raise MalformedError("", 200)
        if not (absolute := _ABSOLUTE_TARGET.fullmatch(target)):
            raise MalformedError("the target must start with a slash")
        authority, target = absolute[1], b"/" + absolute[2]
    path, mark, query = target.partition(b"?")
    try:
        return RequestLine(method, target, protocol, read_path(path), mark + query, authority)
    except BadPathError as error:
        raise MalformedError(str(error)) from None

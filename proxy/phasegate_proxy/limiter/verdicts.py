"""What a limit says of a request, and the headers that tell the client."""

from collections.abc import Callable
from dataclasses import dataclass

from phasegate_proxy import fields

_QUOTA_NAMES = (b"X-RateLimit-Limit", b"X-RateLimit-Remaining", b"X-RateLimit-Reset")
_QUOTA = b"\r\n%b: %%d\r\n%b: %%%%d\r\n%b: %%d" % _QUOTA_NAMES
_remaining = fields.finder(b"x-ratelimit-remaining")
_strip_quota = fields.remover(_QUOTA_NAMES)


@dataclass(slots=True)
class Verdict:
    """Read it at once: a lease answers every request with the same object."""

    admitted: bool
    headers: bytes = b""
    delay: float = 0.0
    refund: Callable[[], None] | None = None


def refused(retry_after: int, quota: bytes = b"") -> Verdict:
    return Verdict(False, b"\r\nRetry-After: %d%b" % (retry_after, quota))


ADMITTED = Verdict(True)
REFUSED = refused(1)


def quota_form(limit: int, reset: int) -> bytes:
    """The X-RateLimit headers, with `%d` in place of what remains."""
    return _QUOTA % (limit, reset)


def _has_quota(block: bytes) -> bool:
    return block.lower().find(b"\nx-ratelimit-") >= 0


def superseded(block: bytes, later: bytes) -> bytes:
    """`block`, less its X-RateLimit headers if `later` has its own."""
    return _strip_quota(block) if _has_quota(block) and _has_quota(later) else block


def with_tighter(block: bytes, quota: bytes) -> bytes:
    """Of several limits that admit a request, the response describes the one with least left."""
    earlier = _remaining(block)
    if earlier and int(earlier[0]) <= int(_remaining(quota)[0]):
        return block
    return superseded(block, quota) + quota

"""Has libnghttp2 accept a header value that starts or ends with a blank.

By default it resets such a stream, yet gRPC libraries send these: the error message "not found: "
would lose its status. libnghttp2 has an option for this, which the binding does not offer, so the
option's bit is set in the session itself. That rests on the binding being pinned to one version.
"""

from collections.abc import Callable
from ctypes import c_size_t, c_uint32, sizeof
from typing import Any

_MANUAL_WINDOWS = 1 << 0
_BLANKS_ALLOWED = 1 << 6
_MAX_SESSION_BYTES = 4096


def tolerator(manual: Any, automatic: Any) -> Callable[[Any], None]:
    """Finds the options as the word in which two sessions differ by their way with windows."""
    word = sizeof(c_size_t)
    slots = list((c_size_t * (type(manual).__basicsize__ // word)).from_address(id(manual)))
    session_at = (slots.index(id(manual.config)) + 1) * word

    def field(connection: Any, offset: int) -> c_uint32:
        session = c_size_t.from_address(id(connection) + session_at).value
        return c_uint32.from_address(session + offset)

    options_at = next(
        offset
        for offset in range(0, _MAX_SESSION_BYTES, sizeof(c_uint32))
        if (field(manual, offset).value, field(automatic, offset).value) == (_MANUAL_WINDOWS, 0)
    )

    def tolerate(connection: Any) -> None:
        field(connection, options_at).value |= _BLANKS_ALLOWED

    return tolerate

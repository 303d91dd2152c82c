"""A PROXY header means the same however it is cut into packets, and whatever follows it."""

from ipaddress import ip_address

from phasegate_proxy.wire.proxy_protocol import read_header

_V2 = b"\r\n\r\n\0\r\nQUIT\n"
SEEDS = [
    b"PROXY TCP4 192.0.2.1 192.0.2.2 1234 80\r\nGET /",
    b"PROXY TCP6 ::ffff:192.0.2.1 2001:db8::2 1234 80\r\n",
    b"PROXY UNKNOWN\r\n",
    _V2 + b"\x20\x00\x00\x00",
    _V2 + b"\x21\x11\x00\x0c" + bytes(range(12)) + b"GET /",
    _V2 + b"\x21\x21\x00\x28" + bytes(range(40)),
]

_LONGEST = 16 + 65_535


def _outcome(data: bytes) -> tuple[int, str | None] | str | None:
    try:
        return read_header(data)
    except ValueError:
        return "refused"


def check(data: bytes) -> None:
    whole = _outcome(data)
    for end in range(min(len(data), 128)):
        assert _outcome(data[:end]) in (None, whole)
    if whole is None:
        assert len(data) < _LONGEST
    elif isinstance(whole, tuple):
        length, address = whole
        assert _outcome(data[:length]) == whole and _outcome(data[: length - 1]) is None
        assert address is None or str(ip_address(address)) == address

"""The header with which a load balancer names the client: PROXY protocol, versions 1 and 2."""

import re
from ipaddress import ip_address

_V1 = b"PROXY "
_V1_MAX_BYTES = 107
_V1_LINE = re.compile(rb"PROXY (?:UNKNOWN.*|TCP[46] ([0-9a-fA-F.:]+) \S+ \d{1,5} \d{1,5})\r\n")
_V2 = b"\r\n\r\n\0\r\nQUIT\n"
_V2_FIXED_BYTES = 16
_V2_LOCAL, _V2_PROXY = 0x20, 0x21
_V2_ADDRESS_BYTES = {0x1: 4, 0x2: 16}


def read_header(data: bytes) -> tuple[int, str | None] | None:
    """The header's length and the client's address, or None if more bytes are needed.

    The balancer's own connections name no client. Raises `ValueError` for anything else.
    """
    if _V1.startswith(data[: len(_V1)]):
        return _read_text(data[:_V1_MAX_BYTES])
    if _V2.startswith(data[: len(_V2)]):
        return _read_binary(data)
    raise ValueError("the connection does not start with a PROXY header")


def _read_text(data: bytes) -> tuple[int, str | None] | None:
    if line := _V1_LINE.match(data):
        return line.end(), _spelled(line[1].decode()) if line[1] else None
    if b"\n" in data or len(data) == _V1_MAX_BYTES:
        raise ValueError("the PROXY header is malformed")
    return None


def _read_binary(data: bytes) -> tuple[int, str | None] | None:
    length = _V2_FIXED_BYTES + int.from_bytes(data[14:_V2_FIXED_BYTES])
    if len(data) < length:
        return None
    command, size = data[12], _V2_ADDRESS_BYTES.get(data[13] >> 4)
    if command not in (_V2_LOCAL, _V2_PROXY):
        raise ValueError("the PROXY header has an unknown version or command")
    if command == _V2_LOCAL or size is None:
        return length, None
    if length < _V2_FIXED_BYTES + 2 * size + 4:
        raise ValueError("the PROXY header is too short for its addresses")
    return length, _spelled(data[_V2_FIXED_BYTES : _V2_FIXED_BYTES + size])


def _spelled(given: str | bytes) -> str:
    """A dual-stack balancer names an IPv4 client in IPv6 form, which no IPv4 rule would match."""
    address = ip_address(given)
    return str((address.version == 6 and address.ipv4_mapped) or address)

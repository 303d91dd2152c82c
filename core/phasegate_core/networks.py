"""Sets of IP networks, in which a lookup is one binary search.

An address is 16 bytes, with IPv4 where IPv6 maps it. A set is its edges: the sorted addresses at
which it begins and ends in turn. An address is in the set if an odd number of edges are <= it.
"""

import re
from collections.abc import Iterable, Iterator
from functools import lru_cache
from ipaddress import IPv6Network, ip_address

from phasegate_core.lists import numbered_lines

ADDRESS_BYTES = 16

Span = tuple[int, int]
"""The first address, and the one after the last."""

_IPV4 = 0xFFFF << 32
# Large lists are mostly IPv4, which `ipaddress` reads several times slower.
_OCTETS = {str(number): number for number in range(256)}
_IPV4_SIZES = {f"/{bits}": 1 << 32 - bits for bits in range(33)} | {"": 1}
_ipv4 = re.compile(r"(\d+)\.(\d+)\.(\d+)\.(\d+)(/\d+|)").fullmatch


def is_address(text: str) -> bool:
    try:
        ip_address(text)
    except ValueError:
        return False
    return True


def read_network(text: str) -> Span:
    try:
        if found := _ipv4(text.strip()):
            a, b, c, d, prefix = found.groups()
            size = _IPV4_SIZES[prefix]
            first = _IPV4 | _OCTETS[a] << 24 | _OCTETS[b] << 16 | _OCTETS[c] << 8 | _OCTETS[d]
            first &= -size
        else:
            network = IPv6Network(text.strip(), strict=False)
            first, size = int(network.network_address), 1 << 128 - network.prefixlen
    except (KeyError, ValueError):
        raise ValueError(f"{text[:60]!r} is not an address or a CIDR network") from None
    return first, first + size


@lru_cache(maxsize=8)  # an edit to one list, or to the policy, need not read the others again
def pack_lists(lists: tuple[tuple[str, bytes], ...]) -> bytes:
    """The edges of all the networks in some texts, each given with its name."""
    spans: list[Span] = []
    for key, data in lists:
        for number, line in numbered_lines(key, data):
            try:
                spans += map(read_network, line.partition("#")[0].replace(",", " ").split())
            except ValueError as error:
                raise ValueError(f"{key}, line {number}: {error}") from None
    return pack(spans)


def pack(spans: Iterable[Span]) -> bytes:
    edges: list[int] = []
    for first, end in sorted(_without_ipv4_in_ipv6(spans)):
        if not edges or first > edges[-1]:
            edges += first, end
        elif end > edges[-1]:
            edges[-1] = end
    return b"".join(edge.to_bytes(ADDRESS_BYTES) for edge in edges if edge < 2**128)


def unpack(packed: bytes) -> list[bytes]:
    return [packed[at : at + ADDRESS_BYTES] for at in range(0, len(packed), ADDRESS_BYTES)]


def _without_ipv4_in_ipv6(spans: Iterable[Span]) -> Iterator[Span]:
    """`::/0` means every IPv6 client, and no IPv4 one."""
    after_ipv4 = _IPV4 + 2**32
    for span in spans:
        if span[0] < _IPV4 < span[1]:
            yield span[0], _IPV4
            if span[1] > after_ipv4:
                yield after_ipv4, span[1]
        else:
            yield span

"""Sets of IP networks, in which a lookup is one binary search.

An address is a number. IPv4 is kept where IPv6 maps it, so both spellings of a client are one.
"""

import re
from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache
from ipaddress import IPv6Network

from phasegate_core.lists import numbered_lines

IPV4 = 0xFFFF << 32

Span = tuple[int, int]
"""The first address, and the one after the last."""

# `ipaddress` is five times slower, and a worker serves nothing while it reads a list.
_OCTETS = {str(number): number for number in range(256)}
_IPV4_SIZES = {f"/{bits}": 1 << 32 - bits for bits in range(33)} | {"": 1}
_ipv4 = re.compile(r"(\d+)\.(\d+)\.(\d+)\.(\d+)(/\d+|)").fullmatch


def read_network(text: str) -> Span:
    try:
        if found := _ipv4(text):
            a, b, c, d, prefix = found.groups()
            size = _IPV4_SIZES[prefix]
            first = IPV4 | _OCTETS[a] << 24 | _OCTETS[b] << 16 | _OCTETS[c] << 8 | _OCTETS[d]
            first &= -size
        else:
            network = IPv6Network(text, strict=False)
            first, size = int(network.network_address), 1 << 128 - network.prefixlen
    except (KeyError, ValueError):
        raise ValueError(f"{text[:60]!r} is not an address or a CIDR network") from None
    return first, first + size


def read_networks(values: Mapping[str, bytes]) -> list[Span]:
    return [span for key, data in values.items() for span in _read_list(key, data)]


@lru_cache(maxsize=16)  # an edit to one list, or to the policy, need not read the others again
def _read_list(key: str, data: bytes) -> list[Span]:
    spans: list[Span] = []
    for number, line in numbered_lines(key, data):
        try:
            spans += map(read_network, line.partition("#")[0].replace(",", " ").split())
        except ValueError as error:
            raise ValueError(f"{key}, line {number}: {error}") from None
    return sorted(spans)


def edges(spans: Iterable[Span]) -> list[int]:
    """Where the set begins and ends in turn: an address is in it if an odd number are <= it."""
    found: list[int] = []
    for first, end in sorted(_without_ipv4_in_ipv6(spans)):
        if not found or first > found[-1]:
            found += first, end
        elif end > found[-1]:
            found[-1] = end
    return found


def _without_ipv4_in_ipv6(spans: Iterable[Span]) -> Iterator[Span]:
    """`::/0` means every IPv6 client, and no IPv4 one."""
    after_ipv4 = IPV4 + 2**32
    for span in spans:
        if span[0] < IPV4 < span[1]:
            yield span[0], IPV4
            if span[1] > after_ipv4:
                yield after_ipv4, span[1]
        else:
            yield span

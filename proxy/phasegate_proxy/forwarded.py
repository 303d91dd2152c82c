"""Who the client is, and the headers that tell the backend."""

import re
import struct
from binascii import hexlify
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_address
from itertools import chain, repeat
from ssl import RAND_bytes
from typing import Any

from msgspec import Struct

from phasegate_core.snapshot import ClientAuthority
from phasegate_proxy import fields
from phasegate_proxy.memo import Memo

Network = IPv4Network | IPv6Network

NAMES = rb"x[-_.]forwarded[-_.][^:]*|x[-_.]real[-_.]ip|x[-_.]request[-_.]id|forwarded"
"""A pattern for the headers that only proxies may set."""

_MAX_HOPS = 32
_IDS_AT_ONCE = 128
_HOST = re.compile(rb"([\w.~-]{1,254}|\[[0-9a-fA-F:.]{2,45}\])(?::([0-9]{0,5}))?")
_HOP = re.compile(r"\[([^]]+)\](?::\d+)?|([\d.]+):\d+")
_REQUEST_ID = re.compile(rb"[!-~]{1,128}")
_request_ids = fields.finder(b"x-request-id")
_chains = fields.finder(b"x-forwarded-for")
_schemes = fields.finder(b"x-forwarded-proto")
_split = re.compile(rb"(\r\n(?=[xXfF])(?i:%b):[^\r]*)" % NAMES).split
_without_id = fields.remover([b"x-request-id"])
_without_addresses = fields.remover([b"x-forwarded-for", b"x-real-ip"])


class Peer(Struct, frozen=True):
    """The other end of a client connection."""

    address: str
    scheme: str
    trusted: bool
    headers: bytes
    """What the backend is told, unless this is a trusted proxy that knows better."""
    authority: ClientAuthority | None = None
    """The authorities that it was asked for a certificate from."""
    certificate: Mapping[str, Any] = {}


def separate(block: bytes) -> tuple[bytes, bytes]:
    """The fields that anyone may set, and those that only proxies may."""
    pieces = _split(block)
    return b"".join(pieces[::2]), b"".join(pieces[1::2])


def make_peer(address: str, scheme: str, trusted_proxies: Sequence[Network]) -> Peer:
    """`address` is an IP address as the kernel writes it."""
    address = address.removeprefix("::ffff:") if "." in address else address.partition("%")[0]
    trusted = bool(trusted_proxies) and _is_within(_parse_hop(address), trusted_proxies)
    headers = f"\r\nX-Forwarded-For: {address}\r\nX-Real-IP: {address}"
    return Peer(address, scheme, trusted, headers.encode())


@lru_cache(maxsize=16_384)
def read_host(sent: bytes, scheme: str) -> tuple[str, bytes]:
    """The name to route by, and the headers that say what the client asked for."""
    if not (found := _HOST.fullmatch(sent)) and sent:
        raise ValueError("the Host header is not a host name")
    name, port = found.groups() if found else (b"", None)
    return name.decode().lower().removesuffix("."), (
        fields.line(b"X-Forwarded-Proto", scheme.encode())
        + fields.line(b"X-Forwarded-Host", sent)
        + fields.line(b"X-Forwarded-Port", port or (b"443" if scheme == "https" else b"80"))
    )


class Believer:
    """Takes a trusted proxy's word for who the client is."""

    def __init__(self, trusted_proxies: Sequence[Network]) -> None:
        self._trusted_proxies = trusted_proxies
        self._origins = Memo(self._read)

    def believe(
        self, peer: Peer, said: bytes, passed_on: bytes, host: bytes
    ) -> tuple[str, str, bytes]:
        """The client's address and scheme, and the fields that tell the backend.

        `passed_on` is what the proxy `said` less the fields that policies own. Those still count.
        """
        kept = _without_id(passed_on)
        said = kept if said is passed_on else _without_id(said)
        return self._origins[
            b"\0".join((peer.address.encode(), peer.scheme.encode(), host, said, kept))
        ]

    def _read(self, key: bytes) -> tuple[str, str, bytes]:
        peer, peer_scheme, host, said, passed_on = key.split(b"\0")
        hops = fields.tokens(_chains(said))
        client = peer.decode()
        # Each proxy appends the address that it saw, so all to the left of a stranger is hearsay.
        for hop in reversed(hops[-_MAX_HOPS:]):
            if (address := _parse_hop(hop[:64].decode("latin-1"))) is None:
                break
            client = str(address)
            if not _is_within(address, self._trusted_proxies):
                break
        last_scheme = (fields.tokens(_schemes(said)) or [peer_scheme])[-1]
        scheme = "https" if last_scheme in (b"https", b"wss") else "http"
        restated = _without_addresses(passed_on)
        restated += fields.line(b"X-Forwarded-For", b", ".join([*hops, peer]))
        restated += fields.line(b"X-Real-IP", client.encode())
        stated = dict(fields.pairs(passed_on))
        for name, value in fields.split(read_host(host, scheme)[1]):
            if name.lower() not in stated:
                restated += fields.line(name, value)
        return client, scheme, restated


def request_id_in(block: bytes) -> bytes | None:
    """The id that the client or an earlier proxy chose, if it is fit to be one."""
    sent = _request_ids(block)
    return sent[0] if len(sent) == 1 and _REQUEST_ID.fullmatch(sent[0]) else None


def new_request_ids() -> Iterator[bytes]:
    """Made in batches, so that taking one runs no Python."""
    cut = struct.Struct("32s" * _IDS_AT_ONCE).unpack
    return chain.from_iterable(cut(hexlify(RAND_bytes(16 * _IDS_AT_ONCE))) for _ in repeat(None))


@lru_cache(maxsize=4096)
def _parse_hop(hop: str) -> IPv4Address | IPv6Address | None:
    with_port = _HOP.fullmatch(hop)
    try:
        address = ip_address((with_port[1] or with_port[2] if with_port else hop).partition("%")[0])
    except ValueError:
        return None
    return (address.version == 6 and address.ipv4_mapped) or address


def _is_within(address: IPv4Address | IPv6Address | None, networks: Sequence[Network]) -> bool:
    return address is not None and any(address in network for network in networks)

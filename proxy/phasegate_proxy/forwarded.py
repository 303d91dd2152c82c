"""Who the client is, and the headers that tell the backend."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache, partial
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_address
from typing import Any

from msgspec import Struct

from phasegate_core.snapshot import ClientAuthority
from phasegate_proxy import fields

Network = IPv4Network | IPv6Network

NAMES = rb"x[-_.]forwarded[-_.][^:]*|x[-_.]real[-_.]ip|x[-_.]request[-_.]id|forwarded"
"""A pattern for the headers that only proxies may set."""
strip = partial(re.compile(rb"\r\n(?i:%b):[^\r]*" % NAMES).sub, b"")

_MAX_HOPS = 32
_HOST = re.compile(rb"([\w.~-]{1,254}|\[[0-9a-fA-F:.]{2,45}\])(?::([0-9]{0,5}))?")
_HOP = re.compile(r"\[([^]]+)\](?::\d+)?|([\d.]+):\d+")
_REQUEST_ID = re.compile(rb"[!-~]{1,128}")
_request_ids = fields.finder(b"x-request-id")
_chains = fields.finder(b"x-forwarded-for")
_strip_restated = fields.remover([b"x-forwarded-for", b"x-real-ip", b"x-request-id"])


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


def make_peer(address: str, scheme: str, trusted_proxies: Sequence[Network]) -> Peer:
    """`address` is an IP address as the kernel writes it."""
    address = address.removeprefix("::ffff:") if "." in address else address.partition("%")[0]
    trusted = bool(trusted_proxies) and _is_within(_parse_hop(address), trusted_proxies)
    headers = f"\r\nX-Forwarded-For: {address}\r\nX-Real-IP: {address}"
    return Peer(address, scheme, trusted, headers.encode())


@lru_cache(maxsize=4096)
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


def believe(
    peer: Peer, block: bytes, host: bytes, trusted_proxies: Sequence[Network]
) -> tuple[str, str, bytes]:
    """The client's address and scheme as a trusted proxy gives them, and the block to pass on."""
    hops = [hop.decode("latin-1") for hop in fields.tokens(_chains(block))]
    client = peer.address
    # Each proxy appends the address that it saw, so all to the left of a stranger is hearsay.
    for hop in reversed(hops[-_MAX_HOPS:]):
        if (address := _parse_hop(hop[:64])) is None:
            break
        client = str(address)
        if not _is_within(address, trusted_proxies):
            break
    stated = dict(fields.pairs(block))
    scheme = stated.get(b"x-forwarded-proto", b"").rpartition(b",")[2].strip().lower()
    secure = scheme in (b"https", b"wss") if scheme else peer.scheme == "https"
    scheme_name = "https" if secure else "http"
    block = _strip_restated(block)
    block += fields.line(b"X-Forwarded-For", ", ".join([*hops, peer.address]).encode("latin-1"))
    block += fields.line(b"X-Real-IP", client.encode())
    for name, value in fields.pairs(read_host(host, scheme_name)[1]):
        if name not in stated:
            block += fields.line(name.title(), value)
    return client, scheme_name, block


def request_id_in(block: bytes) -> bytes | None:
    """The id that the client or an earlier proxy chose, if it is fit to be one."""
    sent = _request_ids(block)
    return sent[0] if len(sent) == 1 and _REQUEST_ID.fullmatch(sent[0]) else None


def new_request_ids() -> Iterator[bytes]:
    while True:
        yield from os.urandom(16 * 512).hex(" ", 16).encode().split()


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

"""Name lookups, and the addresses that a tenant may not send the proxy to."""

import socket
from collections.abc import Collection, Sequence
from functools import cached_property
from ipaddress import IPv6Address, ip_address, ip_network
from itertools import cycle

import aiodns

from phasegate_core.networks import is_address
from phasegate_proxy.addresses import embedded_ipv4

MIN_TTL = 1.0
MAX_TTL = 30.0

_FORBIDDEN = [
    ip_network(network)
    for network in (
        "0.0.0.0/8",
        "127.0.0.0/8",
        "169.254.0.0/16",
        "224.0.0.0/3",
        "100.100.100.200/32",  # a metadata service that is not link-local, as is the last
        "::/96",
        "fe80::/10",
        "ff00::/8",
        "fd00:ec2::/32",
    )
]


class ResolutionError(OSError):
    pass


def is_open_to_tenants(text: str, own_addresses: Collection[str]) -> bool:
    address = ip_address(text.partition("%")[0])
    if isinstance(address, IPv6Address):
        address = embedded_ipv4(address) or address
    return str(address) not in own_addresses and not any(address in net for net in _FORBIDDEN)


class Destinations:
    def __init__(
        self, name_servers: Sequence[str] = (), *, restricts_tenants: bool = False
    ) -> None:
        self.restricts_tenants = restricts_tenants
        self.own_addresses: frozenset[str] = frozenset()
        self.name_servers = list(name_servers) or None

    @cached_property
    def _resolver(self) -> aiodns.DNSResolver:
        return aiodns.DNSResolver(self.name_servers, timeout=2, tries=2)

    async def resolve(self, host: str, *, restricted: bool) -> tuple[dict[str, str | None], float]:
        """The addresses of `host` that may be used, and for how many seconds.

        They are of one family. Each has a spare from the other, as a server may listen on only one.
        """
        addresses, ttl = ([host], MAX_TTL) if is_address(host) else await self._look_up(host)
        if restricted:
            addresses = [a for a in addresses if is_open_to_tenants(a, self.own_addresses)]
            if not addresses:
                raise ResolutionError(f"{host} is loopback, link-local or Phasegate itself")
        # They come sorted by what this machine can reach.
        preferred = {a for a in addresses if (":" in a) == (":" in addresses[0])}
        spares = cycle(sorted(set(addresses) - preferred))
        return {address: next(spares, None) for address in sorted(preferred)}, ttl

    async def _look_up(self, name: str) -> tuple[list[str], float]:
        try:
            nodes = (await self._resolver.getaddrinfo(name, type=socket.SOCK_STREAM)).nodes
        except aiodns.error.DNSError as error:
            raise ResolutionError(f"{name} does not resolve: {error.args[-1]}") from None
        if not nodes:
            raise ResolutionError(f"{name} has no address")
        addresses = [node.addr[0].decode() for node in nodes]
        return addresses, min(max(min(node.ttl for node in nodes), MIN_TTL), MAX_TTL)

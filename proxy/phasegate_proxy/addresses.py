"""IP addresses, and hosts with ports."""

from ipaddress import IPv4Address, IPv6Address, IPv6Network

Address = tuple[str, int]

_NAT64 = IPv6Network("64:ff9b::/96")


def embedded_ipv4(address: IPv6Address) -> IPv4Address | None:
    """The IPv4 address that a mapped or NAT64 address stands for."""
    return IPv4Address(address.packed[-4:]) if address.ipv4_mapped or address in _NAT64 else None


def spelled(address: Address) -> str:
    host, port, *_ = address
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"

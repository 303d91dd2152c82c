"""IP addresses, and hosts with ports."""

from ipaddress import IPv6Network, ip_address

Address = tuple[str, int]

NAT64 = IPv6Network("64:ff9b::/96")


def is_address(host: str) -> bool:
    try:
        ip_address(host)
    except ValueError:
        return False
    return True


def spelled(address: Address) -> str:
    host, port, *_ = address
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"

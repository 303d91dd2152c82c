"""Listening sockets, made by the supervisor so that waiting connections outlive a worker."""

import socket

from phasegate_proxy.addresses import Address, spelled


def bind(address: Address, *, shared: bool = False) -> socket.socket:
    """Raises `OSError` with a message that names the address."""
    host, port = address
    host = host or ("::" if socket.has_dualstack_ipv6() else "0.0.0.0")
    listener = socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET)
    if listener.family == socket.AF_INET6:
        listener.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, False)
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, True)
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, shared)
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, True)
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
    try:
        listener.bind((host, port))
    except OSError as error:
        listener.close()
        raise OSError(f"cannot listen on {spelled(address)}: {error.strerror}") from None
    return listener


def bind_each(address: Address, count: int) -> list[socket.socket]:
    """Sockets on one port, among which the kernel spreads connections."""
    # Without this, a second proxy would silently take half of the first one's traffic.
    with bind(address) as probe:
        port = probe.getsockname()[1]
    return [bind((address[0], port), shared=True) for _ in range(count)]

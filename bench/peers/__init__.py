"""The proxies that are compared. Each module starts one of them, set up for a workload."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from bench.peers import haproxy, nginx, phasegate, traefik
from bench.rig import Rig
from e2e.harness.processes import Process


@dataclass(frozen=True)
class Peer:
    name: str
    start: Callable[[Rig, Path, int], Process]
    """Takes a folder of its own and the port to serve."""
    gateway_note: str = ""
    """How it differs in the gateway workloads."""
    checks_tokens: bool = True


PEERS = {
    peer.name: peer
    for peer in (
        Peer("phasegate", phasegate.start),
        Peer("nginx", nginx.start, "with Lua"),
        Peer("haproxy", haproxy.start, "limit not shared"),
        Peer("traefik", traefik.start, "no token check", checks_tokens=False),
    )
}

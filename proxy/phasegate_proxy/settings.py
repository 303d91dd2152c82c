"""How a proxy is started. Everything else arrives as configuration."""

import math
import os
from contextlib import suppress
from pathlib import Path

from msgspec import Struct

from phasegate_proxy.addresses import Address
from phasegate_proxy.forwarded import Network

_MAX_WORKERS_WITHOUT_QUOTA = 8
_QUOTA_FILES = (("cpu.max",), ("cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"))


class ClientLimits(Struct, frozen=True):
    head_timeout: float = 30.0
    """For a handshake, and for the whole of a request's head."""
    idle_timeout: float = 75.0
    send_timeout: float = 60.0
    """How long a client may take none of its response."""
    max_connections: int = 20_000
    """For each worker."""


class ProxySettings(Struct, frozen=True, kw_only=True):
    http: Address | None
    """Here and below, an empty host stands for every address, IPv4 and IPv6."""
    https: Address | None = None
    admin: Address | None = None
    workers: int = 1
    redis: str | None = None
    trusted_proxies: tuple[Network, ...] = ()
    proxy_protocol: bool = False
    name_servers: tuple[str, ...] = ()
    in_cluster: bool = False
    """Whether the destinations that tenants name are restricted."""
    access_log: str | None = "-"
    access_log_format: str = "json"
    otlp_endpoint: str | None = None
    trace_percent: float = 100.0
    drain_delay: float = 0.0
    drain_timeout: float = 20.0
    limits: ClientLimits = ClientLimits()


def allowed_cpus(cgroup: Path = Path("/sys/fs/cgroup")) -> int:
    """The container's CPU limit, rounded up. With none, a few: a node can have hundreds."""
    cpus = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    for names in _QUOTA_FILES:
        with suppress(OSError, ValueError):
            quota, period = map(
                int, " ".join((cgroup / name).read_text() for name in names).split()
            )
            if quota > 0:
                return min(cpus, math.ceil(quota / period))
    return min(cpus, _MAX_WORKERS_WITHOUT_QUOTA)

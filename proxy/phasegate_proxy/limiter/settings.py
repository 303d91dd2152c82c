"""What the supervisor sets up once for all of its workers."""

import os
import secrets
import shutil
import socket
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from hashlib import blake2b

from msgspec import Struct

from phasegate_proxy.addresses import Address
from phasegate_proxy.limiter import memory
from phasegate_proxy.limiter.redis.url import RedisSettings, parse_url

_RAM_DISK = "/dev/shm"


class LimiterSettings(Struct, frozen=True):
    redis: RedisSettings | None
    folder: str
    """Holds the table that the workers share."""
    workers: int
    proxy_id: int
    place: int
    """Names its share. The same after a restart, so that a crash loop does not reserve many."""


def random_id() -> int:
    """Small enough for Lua to hold exactly."""
    return secrets.randbits(52)


def _place(address: Address | None) -> int:
    """Only one proxy at a time can listen on a port of a pod or machine."""
    if address is None or address[1] == 0:
        return random_id()
    name = f"{socket.gethostname()} {address[0]} {address[1]}"
    return int.from_bytes(blake2b(os.fsencode(name), digest_size=6).digest())


@contextmanager
def prepare(
    redis_url: str | None, workers: int, address: Address | None = None
) -> Iterator[LimiterSettings]:
    """`address` is where the proxy listens. Raises `ValueError` if the URL is unusable."""
    password = os.environ.get("PHASEGATE_REDIS_PASSWORD")
    redis = parse_url(redis_url, password) if redis_url else None
    in_ram = os.access(_RAM_DISK, os.W_OK) and shutil.disk_usage(_RAM_DISK).free > memory.SIZE
    parent = _RAM_DISK if in_ram else None
    with tempfile.TemporaryDirectory(prefix="phasegate-limits-", dir=parent) as folder:
        yield LimiterSettings(redis, folder, workers, random_id(), _place(address))

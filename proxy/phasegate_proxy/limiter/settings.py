"""What the supervisor sets up once for all of its workers."""

import os
import secrets
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager

from msgspec import Struct

from phasegate_proxy.limiter import memory
from phasegate_proxy.limiter.redis.url import RedisSettings, parse_url

_RAM_DISK = "/dev/shm"


class LimiterSettings(Struct, frozen=True):
    redis: RedisSettings | None
    folder: str
    """Holds the table that the workers share."""
    workers: int
    proxy_id: int


def random_id() -> int:
    """Small enough for Lua to hold exactly."""
    return secrets.randbits(52)


@contextmanager
def prepare(redis_url: str | None, workers: int) -> Iterator[LimiterSettings]:
    """Raises `ValueError` if the URL is unusable."""
    password = os.environ.get("PHASEGATE_REDIS_PASSWORD")
    redis = parse_url(redis_url, password) if redis_url else None
    in_ram = os.access(_RAM_DISK, os.W_OK) and shutil.disk_usage(_RAM_DISK).free > memory.SIZE
    parent = _RAM_DISK if in_ram else None
    with tempfile.TemporaryDirectory(prefix="phasegate-limits-", dir=parent) as folder:
        yield LimiterSettings(redis, folder, workers, random_id())

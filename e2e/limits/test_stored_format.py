"""Counters outlive releases. These names and bytes are the `v1` format of docs/rate-limiting.md.

A change that fails here would reset users' quotas when they upgrade.
"""

import struct

import pytest
from msgspec import convert

from e2e.limits.workers import admitted, burst, eventually, worker
from phasegate_core.spec.policy import PolicySpec
from phasegate_operator.render.step_ids import identified_steps

NAME = b"phasegate:v1:05799274311be035c5b13c25189121f8:"
HOUR = 3600 * 10**6


@pytest.fixture
def node(server):
    server.flush()
    return server.nodes[0]


def clock(node):
    seconds, microseconds = map(int, node.command("TIME"))
    return seconds * 10**6 + microseconds


def test_step_ids():
    limit = {"rateLimit": {"requests": 5, "per": "1h", "key": "claims.sub"}}
    spec = {
        "targetRefs": [{"kind": "Ingress", "name": "shop"}],
        "access": [limit, limit | {"name": "quota"}],
    }
    steps = identified_steps("shop/api", convert(spec, PolicySpec))
    assert [step.id for step in steps] == [
        "shop/api/access:rateLimit:719a82d5ca3d",
        "shop/api/access/quota",
    ]


async def send(server, count, **step):
    async with worker(server.url) as proxy:
        return admitted(await burst([proxy.limit("shop/api/access/quota", **step)], count))


async def test_a_window(server, node):
    now = clock(node)
    kept = struct.pack("<QI", now - HOUR // 2, 3)
    node.command("SET", NAME + b"window", struct.pack("<IQI", 7, now - HOUR, 4) + kept)
    assert await send(server, 1, rateLimit={"requests": 4, "per": "1h"}) == 1
    assert await send(server, 1, rateLimit={"requests": 4, "per": "1h"}) == 0
    total, oldest, stamp, count = struct.unpack("<I12sQI", node.command("GET", NAME + b"window"))
    assert (total, oldest, count) == (4, kept, 1)
    assert now < stamp < clock(node)


async def test_a_pace(server, node):
    now = clock(node)
    node.command("SET", NAME + b"pace", struct.pack("<dQ", 4.5, now - HOUR))
    step = {"rate": 1, "per": "1h", "burst": 5, "delay": False}
    assert await send(server, 9, throttle=step) == 2
    level, stamp = struct.unpack("<dQ", node.command("GET", NAME + b"pace"))
    assert level == pytest.approx(5.5, abs=0.05)
    assert now < stamp < clock(node)


async def test_slots(server, node):
    now = clock(node)
    entries = [(1, 3, now + HOUR), (2, 9, now)]
    node.command("SET", NAME + b"slots", b"".join(struct.pack("<QIQ", *each) for each in entries))
    assert await send(server, 9, concurrencyLimit={"max": 5}) == 2
    theirs, ours = struct.iter_unpack("<QIQ", node.command("GET", NAME + b"slots"))
    assert (theirs[:2], ours[1]) == ((1, 3), 2)


async def test_shares(server, node):
    now, key = clock(node), "phasegate:v1:shares"
    theirs = struct.pack("<QIdQ", 1, 2, 0.75, now - HOUR // 60)
    node.command("SET", key, theirs)
    async with worker(server.url, workers=3) as proxy:
        await eventually(lambda: proxy.metric("share") == [0.25], "the rest")
        kept, _, workers, share, stamp = struct.unpack("<28sQIdQ", node.command("GET", key))
        assert (kept, workers, share) == (theirs, 3, 0.25)
        assert now < stamp < clock(node)
    assert node.command("GET", key) == theirs

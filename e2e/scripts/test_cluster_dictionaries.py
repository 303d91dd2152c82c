"""`ctx.cluster` gives the same answers on a real Redis as without one."""

import asyncio
from contextlib import asynccontextmanager

import pytest

from e2e.harness.redis import RedisServer
from e2e.limits.workers import worker
from phasegate import ClusterDict, DictionaryError
from phasegate_proxy.scripts.dictionaries import Dictionaries


@pytest.fixture(scope="module")
def server():
    with RedisServer() as server:
        yield server


@asynccontextmanager
async def pod(server):
    async with worker(server and f"{server.url}?timeout=10s") as started:
        stores = started.limiter.stores
        dictionaries = Dictionaries(started.limiter.settings.folder, stores.clock, stores.redis)
        yield lambda namespace="demo": ClusterDict(dictionaries, namespace, "d")
        dictionaries.close()


@pytest.mark.parametrize("store", ["memory", "redis"])
async def test_operations(server, store):
    async with pod(server if store == "redis" else None) as dictionary:
        shared = dictionary()
        assert await shared.get("k", "absent") == "absent"
        assert await shared.add("k", {"a": [1, b"\0"]}, 60)
        assert not await shared.add("k", 2, 60)
        assert await shared.get("k") == {"a": [1, b"\0"]}
        assert await dictionary("other").get("k") is None
        for value in ("5", True, None, b"\0"):
            await shared.set("k", value, 60)
            with pytest.raises(TypeError):
                await shared.incr("k", ttl=60)
        assert [await shared.delete("k") for _ in range(2)] == [True, False]
        assert await shared.incr("n", 2**40, init=1, ttl=60) == 2**40 + 1
        assert await shared.incr("n", -(2**40) - 0.5, ttl=60) == 0.5
        while await shared.incr("window", ttl=0.05) == 1:
            pass
        while await shared.incr("window", ttl=60) != 1:  # noqa: ASYNC110 (the first TTL stands)
            await asyncio.sleep(0.01)


async def test_pods_count_together_and_an_outage_is_an_error(server):
    async with pod(server) as one, pod(server) as other:
        calls = [each().incr("hits {x}", ttl=60) for each in (one, other) for _ in range(500)]
        assert sorted(await asyncio.gather(*calls)) == list(range(1, 1001))
        assert all(b"hits" not in key and ttl > 0 for key, ttl in server.keys("*:dict").items())
        server.stop()
        with pytest.raises(DictionaryError):
            await one().get("hits {x}")

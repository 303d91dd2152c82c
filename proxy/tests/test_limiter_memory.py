import asyncio
import multiprocessing
import time
from functools import partial
from pathlib import Path

from e2e.limits.workers import Worker, new_request
from phasegate_proxy.limiter import Limiter, prepare
from phasegate_proxy.limiter.deadlines import Deadlines
from phasegate_proxy.limiter.memory import SharedMemory
from phasegate_proxy.limiter.rules import Window
from phasegate_proxy.limiter.stores import store_key

HOURLY = {"rateLimit": {"requests": 5000, "per": "1h"}}


def in_child(function, *arguments):
    child = multiprocessing.get_context("fork").Process(target=function, args=arguments)
    child.start()
    return child


def take(settings, count, results):
    action = Worker(Limiter(settings, 0)).action("limit", HOURLY)
    results.put(sum(action(new_request()) is None for _ in range(count)))


def hold_the_lock(settings, results):
    def never_finish(state, now):
        results.put("locked")
        time.sleep(120)

    SharedMemory(settings.folder, time.monotonic).update(b"key", never_finish)


def test_workers_count_exactly_even_after_one_is_killed_mid_update():
    results = multiprocessing.get_context("fork").SimpleQueue()
    with prepare(None, 4) as settings:
        in_child(take, settings, 1000, results).join()
        assert results.get() == 1000
        doomed = in_child(hold_the_lock, settings, results)
        assert results.get() == "locked"
        workers = [in_child(take, settings, 2000, results) for _ in range(4)]
        time.sleep(0.2)  # so that they are probably waiting for the lock
        doomed.kill()
        for child in (doomed, *workers):
            child.join()
        assert sum(results.get() for _ in workers) == 4000
    assert not Path(settings.folder).exists()


def charge(memory, rule, key):
    return memory.update(store_key(rule.kind, "limit", key), partial(rule.debit, (1,))).room > 0


def test_a_flood_of_keys_displaces_itself_and_not_a_heavy_user(tmp_path):
    memory, rule = SharedMemory(str(tmp_path), time.monotonic, 2**20), Window(5, 3600)
    assert [charge(memory, rule, "guesser") for _ in range(6)] == [True] * 5 + [False]
    assert all(charge(memory, rule, str(number)) for number in range(40_000))
    assert memory.evictions > 30_000
    assert not charge(memory, rule, "guesser")


def test_long_records_never_fill_the_table(tmp_path):
    memory, rule = SharedMemory(str(tmp_path), time.monotonic, 2**20), Window(1000, 3600)
    assert all(charge(memory, rule, str(key)) for _ in range(500) for key in range(150))
    assert memory.evictions


def test_expired_keys_make_room_before_any_live_one_is_dropped(tmp_path):
    now = 0.0
    memory = SharedMemory(str(tmp_path), lambda: now, 2**20)
    for number in range(40_000):
        now += 0.001
        assert charge(memory, Window(5, 1), str(number))
    assert memory.evictions == 0


async def test_a_stalled_worker_does_not_blame_redis():
    stalled, expired = 0.0, asyncio.Event()
    deadlines = Deadlines(lambda: time.monotonic() + stalled)
    deadlines.watch(expired.set, 0.07)
    stalled = 60.0
    while not deadlines.now:  # noqa: ASYNC110
        await asyncio.sleep(0)
    assert not expired.is_set()
    await expired.wait()

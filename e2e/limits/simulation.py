"""Workers in virtual time. Their scripts run on a real Redis, whose clock is replaced."""

import asyncio
import inspect
import random
import selectors
from bisect import bisect_left
from contextlib import AsyncExitStack
from dataclasses import dataclass
from unittest.mock import patch

from e2e.limits.workers import new_request, worker

_VIRTUAL_CLOCK = b"""
local moment, real = tonumber(table.remove(ARGV)), redis
local redis = {call = function(command, key, value, _, milliseconds)
  if command == 'TIME' then return {0, moment} end
  if command == 'DEL' then return real.call('DEL', key) end
  if command == 'SET' then
    return real.call('HSET', key, 'value', value, 'ends', moment + 1000 * milliseconds)
  end
  local record = real.call('HMGET', key, 'value', 'ends')
  return record[2] and tonumber(record[2]) > moment and record[1]
end}
"""


class _VirtualLoop(asyncio.SelectorEventLoop):
    def __init__(self):
        self._now = 0.0
        selector = selectors.SelectSelector()
        selector.select = self._skip
        super().__init__(selector)

    def _skip(self, timeout):
        assert timeout is not None, "everything is waiting, and no timer is set"
        self._now += timeout
        return []

    def time(self):
        return self._now


class VirtualRedis:
    """Stands in for the network between some workers and one server."""

    def __init__(self, node, round_trip):
        self.node, self.round_trip = node, round_trip
        self.calls = 0
        self.skew = 1_800_000_000 * 10**6
        self.state = "up"  # or "down", "silent", or "deaf" to lose only the replies
        self.nodes, self.settled = {}, asyncio.Event()
        self._digests = {}

    def execute(self, script, key, arguments, now):
        if script not in self._digests:
            source = _VIRTUAL_CLOCK + script.source
            self._digests[script] = self.node.command("SCRIPT", "LOAD", source)
        return self.node.command("EVALSHA", self._digests[script], 1, key, *arguments, now)

    def run(self, script, key, arguments, done):
        loop = asyncio.get_running_loop()

        def arrive():
            reply = self.execute(script, key, arguments, round(loop.time() * 1e6) + self.skew)
            loop.call_later(self.round_trip / 2, done, None if self.state == "deaf" else reply)

        if self.state == "down":
            return False
        self.calls += 1
        if self.state == "silent":
            loop.call_later(1, done, None)
        else:
            loop.call_later(self.round_trip / 2, arrive)
        return True

    def reaches(self, key):
        return self.state != "down"

    def start(self):
        self.settled.set()

    async def close(self):
        """As the real client does, it takes no more calls and waits for those it took."""
        self.state = "down"
        await asyncio.sleep(1)


@dataclass
class Decision:
    arrived: float
    decided: float
    worker: int
    admitted: bool


class Simulation:
    def __init__(self, redis, workers):
        self.redis, self.workers = redis, workers

    async def play(self, step, arrivals):
        """Send each (time, worker, key) through `step`. Times count from now."""
        loop = asyncio.get_running_loop()
        actions = [each.action("limit", step) for each in self.workers]
        start, decisions, tasks = loop.time(), [], []

        def record(arrived, index, reply):
            decisions.append(Decision(arrived, loop.time() - start, index, reply is None))

        async def wait(arrived, index, outcome):
            record(arrived, index, await outcome)

        for arrived, index, key in sorted(arrivals):
            if (ahead := start + arrived - loop.time()) > 1e-9:
                await asyncio.sleep(ahead)
            outcome = actions[index](new_request(key))
            if inspect.isawaitable(outcome):
                tasks.append(loop.create_task(wait(arrived, index, outcome)))
            else:
                record(arrived, index, outcome)
        await asyncio.gather(*tasks)
        return decisions


def simulate(server, scenario, workers=8, round_trip=0.0005):
    """Run `await scenario(simulation)`. With no server, there is one worker, on shared memory."""

    async def run():
        redis = None
        clock = asyncio.get_running_loop().time
        async with AsyncExitStack() as stack:
            if server is None:
                fleet = [await stack.enter_async_context(worker(None, clock))] * workers
            else:
                server.flush()
                redis = VirtualRedis(server.nodes[0], round_trip)
                with patch("phasegate_proxy.limiter.worker.RedisClient", lambda *_: redis):
                    fleet = [
                        await stack.enter_async_context(worker(server.url, clock))
                        for _ in range(workers)
                    ]
                await asyncio.sleep(2.5)  # until every worker has its share
                redis.calls = 0
            return await scenario(Simulation(redis, fleet))

    with (
        patch("phasegate_proxy.limiter.meter.random", random.Random(0)),
        asyncio.Runner(loop_factory=_VirtualLoop) as runner,
    ):
        failures = []
        runner.get_loop().set_exception_handler(lambda _, failure: failures.append(failure))
        result = runner.run(run())
        assert not failures
        return result


def traffic(rate, seconds, weights=(1,) * 8, keys=1, *, steady=False, clump=1, seed=0):
    """Arrivals at random or even intervals, at workers chosen by weight."""
    chance, moment, arrivals = random.Random(seed), 0.0, []
    while moment < seconds:
        (index,) = chance.choices(range(len(weights)), weights)
        arrivals += [(moment, index, f"key-{chance.randrange(keys)}")] * clump
        moment += clump / rate if steady else chance.expovariate(rate / clump)
    return arrivals


def passed(decisions):
    return sum(decision.admitted for decision in decisions)


def busiest(decisions, span):
    """The most admissions in any window of this length."""
    times = sorted(decision.decided for decision in decisions if decision.admitted)
    return max(bisect_left(times, time + span) - index for index, time in enumerate(times))

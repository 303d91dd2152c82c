"""The Lua scripts and their Python twins agree on any history."""

import random

import pytest
from msgspec.structs import replace

from e2e.limits.simulation import VirtualRedis
from phasegate_proxy.limiter.redis.script import numbers
from phasegate_proxy.limiter.rules import Balance, Claim, Pace, Window

KEY = b"key"


@pytest.fixture
def redis(server):
    server.flush()
    return VirtualRedis(server.nodes[0], 0)


def moments(chance, typical_gap):
    now = 1_800_000_000 * 10**6
    for _ in range(400):
        now += int(chance.choice([0, 1, 1, 1, 20]) * chance.expovariate(1 / typical_gap))
        yield now


@pytest.mark.parametrize(
    "rules",
    [
        [Window(5, 1), Window(9, 1)],
        [Window(40, 30 * 86400)],
        [Window(2_000_000_000, 60), Window(1500, 60)],
        [Pace(3, 50, True), Pace(6, 7, False)],
        [Pace(2_000_000_000, 1e9, False)],
    ],
    ids=str,
)
def test_windows_and_paces(redis, rules):
    chance, state, expiry, charges = random.Random(0), b"", 0, []
    for now in moments(chance, 1e6 * rules[0].capacity / rules[0].rate / 10):
        rule, state = chance.choice(rules), state if now < expiry else b""
        sizes = [1, 1, 2, chance.randint(1, rule.capacity)]
        costs = chance.choices(sizes, k=chance.randint(1, 4))
        settlement = b""
        if isinstance(rule, Window) and charges and chance.random() < 0.3:
            stamp, cost = charges.pop(chance.randrange(-min(len(charges), 4), 0))
            settlement = numbers(stamp, cost, 0, 0)
            state = rule.refund(stamp, cost, state, now)[0] or state
        changed, life, expected = rule.debit(costs, state, now)
        if changed:
            state, expiry = changed, now + life
        arguments = (numbers(*rule.parameters), b"", settlement, *costs)
        actual = Balance(*redis.execute(rule.script, KEY, arguments, now))
        assert replace(actual, lease_stamp=0) == expected
        if costs[0] <= actual.room:
            charges.append((actual.stamp, costs[0]))


def test_claims(redis):
    chance, state = random.Random(0), b""
    holders = [chance.getrandbits(52) for _ in range(4)]
    for now in moments(chance, 1e6):
        claim = Claim(9, chance.choice(holders), chance.randrange(4), chance.randrange(4), 10**7)
        state, _, expected = claim.enter(state, now)
        assert redis.execute(claim.script, KEY, (numbers(*claim.parameters),), now) == expected


@pytest.mark.parametrize(("rule", "size"), [(Window(1000, 60), 12_004), (Window(10**9, 60), 1600)])
def test_a_key_has_a_bounded_size(redis, rule, size):
    for step in range(3000):
        arguments = (numbers(*rule.parameters), b"", b"", 1)
        redis.execute(rule.script, KEY, arguments, 10**15 + step * 40_000)
    assert size * 0.9 < redis.node.command("HSTRLEN", KEY, "value") <= size

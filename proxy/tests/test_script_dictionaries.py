"""A pod's shared dictionaries, on a clock that the test moves."""

import math
import random
from types import SimpleNamespace

import pytest

from phasegate_core.snapshot import Switch
from phasegate_core.switches import Switches
from phasegate_proxy.limiter.memory import SIZE
from phasegate_proxy.scripts.dictionaries import MAX_VALUE_BYTES, Dictionaries


@pytest.fixture
def clock():
    return SimpleNamespace(now=100.0)


@pytest.fixture
def dictionaries(tmp_path, clock):
    dictionaries = Dictionaries(str(tmp_path), lambda: clock.now, None)
    yield dictionaries
    dictionaries.close()


def test_it_behaves_like_a_dict_whose_entries_expire(dictionaries, clock):
    shared, model, draw = dictionaries.in_pod("demo", "d"), {}, random.Random(1)
    for _ in range(3000):
        clock.now += draw.choice([0, 0, 0.5, 1])
        model = {key: entry for key, entry in model.items() if entry[1] > clock.now}
        key, value, ttl = draw.choice("abcdé"), draw.randrange(9), draw.choice([None, 1, 5])
        new = value, clock.now + (ttl or math.inf)
        match draw.choice(["set", "add", "incr", "delete", "get"]):
            case "set":
                shared.set(key, value, ttl)
                model[key] = new
            case "add":
                assert shared.add(key, value, ttl) == (key not in model)
                model.setdefault(key, new)
            case "incr":
                old, expires = model.get(key, (10, new[1]))
                assert shared.incr(key, value, init=10, ttl=ttl) == old + value
                model[key] = old + value, expires
            case "delete":
                assert shared.delete(key) == bool(model.pop(key, None))
            case "get":
                assert shared.get(key) == model.get(key, [None])[0]
                assert shared.ttl(key) == (model[key][1] - clock.now if key in model else None)
        assert shared.items() == {key: value for key, (value, _) in model.items()}


def test_values_keep_their_types_and_bad_ones_change_nothing(dictionaries):
    shared = dictionaries.in_pod("demo", "d")
    for value in (None, False, 0, 1.5, "", b"\xff", {"a": [1, "b"]}):
        shared.set("k", value)
        assert shared.get("k", "absent") == value and type(shared.get("k")) is type(value)
    for error, call in [
        (TypeError, lambda: shared.incr("k")),
        (TypeError, lambda: shared.set("k", object())),
        (TypeError, lambda: shared.get(None)),
        (ValueError, lambda: shared.set("k", bytes(MAX_VALUE_BYTES))),
        (ValueError, lambda: shared.set("k", 1, ttl=-1)),
    ]:
        with pytest.raises(error):
            call()
    assert shared.get("k") == {"a": [1, "b"]}


def test_a_switch_hides_an_entry_until_it_expires(dictionaries, clock):
    table = {"d": {"k": Switch(value=False, expires=160)}}
    dictionaries.switches = Switches(table, lambda: clock.now)
    shared = dictionaries.in_pod("demo", "d")
    shared.set("k", "local")
    assert shared.get("k") is False
    clock.now = 160
    assert shared.get("k") == "local"


@pytest.mark.parametrize("sizes", [[1900], [10, 300, 5000, 60_000]])
def test_a_flood_stays_in_fixed_memory_and_evicts_only_its_own_idle_entries(
    dictionaries, clock, tmp_path, sizes
):
    quiet, flooded = dictionaries.in_pod("a", "d"), dictionaries.in_pod("b", "d")
    for number in range(200):
        quiet.set(str(number), number)
    draw, written, number = random.Random(1), 0, 0
    while written < (1 if len(sizes) == 1 else 4) * SIZE:
        clock.now += 0.1
        number += 1
        value = bytes(draw.choice(sizes))
        flooded.set(str(number), value)
        assert flooded.get(str(number)) == value
        if number % 10 == 0:
            assert flooded.incr("busy") == number // 10
        written += len(value)
    assert dictionaries.evictions
    assert len(quiet.items()) == 200
    assert (tmp_path / "dictionaries" / "data.mdb").stat().st_size <= SIZE

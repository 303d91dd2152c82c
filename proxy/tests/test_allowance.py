from phasegate_proxy.access.cache import Allowance


def test_values_that_grow_when_they_are_replaced_stay_within_the_allowance():
    allowance, table = Allowance(100_000), {}
    for size in (0, 10_000):
        for key in range(100):
            allowance.keep(table, key, size, size)
    assert 90_000 <= sum(table.values()) <= 100_000


def test_a_value_that_is_renewed_takes_its_room_once_and_is_the_last_to_go():
    allowance, busy, quiet = Allowance(100_000), {}, {}
    allowance.keep(busy, "key", "value", 10_000)
    for key in range(100):
        allowance.keep(quiet, key, "value", 10_000)
        busy.clear()
        allowance.keep(busy, "key", "value", 10_000)
    assert (list(busy), list(quiet)) == (["key"], list(range(92, 100)))


def test_caches_share_one_allowance():
    allowance, tables = Allowance(100_000), [{}, {}]
    for number in range(10_000):
        allowance.keep(tables[number % 2], b"%d" % number, number, 488)
    assert sorted(n for table in tables for n in table.values()) == list(range(9900, 10_000))

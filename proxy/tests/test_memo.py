import pytest

from phasegate_proxy.memo import BUDGET, Memo


def test_a_text_is_read_once():
    read = []
    memo = Memo(lambda text: read.append(text) or len(text))
    assert [memo[b"ab"], memo[b"c"], memo[b"ab"]] == [2, 1, 2]
    assert read == [b"ab", b"c"]


def test_a_refusal_is_repeated():
    memo = Memo(int)
    for _ in range(2):
        with pytest.raises(ValueError):
            memo[b"x"]


@pytest.mark.parametrize("size", [8, 60_000])
def test_it_stays_within_its_budget(size):
    memo = Memo(len)
    for number in range(10 * BUDGET // (size + 256)):
        assert memo[b"%*d" % (size, number)] == size
        assert len(memo) <= BUDGET // (size + 256) + 1

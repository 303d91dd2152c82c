import pickle
import tracemalloc

import pytest

from phasegate_proxy.memo import BUDGET, Memo, WideMemo
from phasegate_proxy.wire.heads import read_request_fields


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


def test_a_wide_memo_keeps_only_what_comes_again():
    read = []
    memo = WideMemo(lambda text: read.append(text) or len(text))
    assert [memo[text] for text in (b"ab", b"c", b"ab", b"ab")] == [2, 1, 2, 2]
    assert read == [b"ab", b"c", b"ab"]
    assert list(memo) == [b"ab"]


def test_a_wide_memo_holds_ten_thousand_clients_in_turn():
    memo = WideMemo(len)
    texts = [b"%1000d" % number for number in range(10_000)]
    assert {memo[text] for text in texts * 2} == {1000}
    assert len(memo) == len(texts)


def test_texts_that_never_come_again_leave_little_behind():
    memo = WideMemo(len)
    tracemalloc.start()
    for number in range(100_000):
        assert memo[b"%1000d" % number] == 1000
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 2 * BUDGET


def test_a_remembered_head_does_not_hold_the_names_that_connection_lists():
    names = b",".join(b"%x" % number for number in range(4000))
    blocks = [b"\r\nConnection: n%d,%b" % (number, names) for number in range(4)]
    heads = [read_request_fields(block) for block in blocks]
    assert len(pickle.dumps(heads)) < len(names)

import json

from hypothesis import given, settings
from hypothesis import strategies as st

from phasegate_operator.kube.nesting import MAX_DEPTH, shallow

TEXT = st.text('[]{}"\\a\n', max_size=4)
VALUES = st.recursive(
    TEXT | st.none(), lambda inner: st.lists(inner) | st.dictionaries(TEXT, inner), max_leaves=12
)


def cut(value, room):
    if not isinstance(value, list | dict):
        return value
    if not room:
        return "nested too deeply"
    if isinstance(value, list):
        return [cut(each, room - 1) for each in value]
    return {key: cut(each, room - 1) for key, each in value.items()}


@settings(derandomize=True, deadline=None)
@given(VALUES, st.integers(MAX_DEPTH - 4, MAX_DEPTH + 1))
def test_only_what_is_too_deep_is_cut(value, wrappers):
    document = value
    for _ in range(wrappers - 1):
        document = [document]
    document = {"before": value, "deep": document, "after": value}

    assert json.loads(shallow(json.dumps(document).encode())) == cut(document, MAX_DEPTH)

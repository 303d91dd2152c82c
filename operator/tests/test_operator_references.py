import asyncio

import pytest

from phasegate_operator.kube.api import ApiError
from phasegate_operator.render import ObjectKey
from phasegate_operator.watching.references import References

KEY = ObjectKey("Secret", "demo", "keys")


class ScriptedApi:
    def __init__(self):
        self.asked, self.replies = asyncio.Queue(), asyncio.Queue()

    async def get(self, key):
        self.asked.put_nowait(key)
        if isinstance(reply := await self.replies.get(), Exception):
            raise reply
        return reply


def secret(value):
    return {"metadata": {}, "data": {"key": value}}


@pytest.fixture
def api():
    return ScriptedApi()


@pytest.fixture
def changed():
    return asyncio.Event()


@pytest.fixture
async def references(api, changed):
    references = References(api, {"demo"}, changed)
    task = asyncio.create_task(references.run())
    yield references
    task.cancel()


async def test_a_failed_fetch_is_not_taken_for_a_missing_secret(api, references):
    api.replies.put_nowait(ApiError("etcd is down", 500))
    api.replies.put_nowait(secret("a"))
    await references.load({KEY: True}, patience=None)
    assert references.take() == {KEY: secret("a")}


async def test_a_secret_that_comes_after_patience_ran_out_is_still_delivered(
    api, references, changed
):
    await references.load({KEY: True}, patience=0)
    assert references.take() == {}
    api.replies.put_nowait(secret("a"))
    await changed.wait()
    assert references.take() == {KEY: secret("a")}


async def test_a_change_during_a_fetch_causes_another(api, references, changed):
    await references.load({KEY: True}, patience=0)
    await api.asked.get()
    references.expire(KEY)
    api.replies.put_nowait(secret("old"))
    await api.asked.get()
    changed.clear()
    api.replies.put_nowait(secret("new"))
    await changed.wait()
    assert references.take() == {KEY: secret("new")}


@pytest.mark.parametrize(
    ("namespace", "name"),
    [("demo", "../../other/secrets/keys"), ("demo", ".."), ("demo", "a?b"), ("unwatched", "keys")],
)
async def test_what_cannot_be_ours_is_missing_without_a_request(api, references, namespace, name):
    key = ObjectKey("Secret", namespace, name)
    await references.load({key: True}, patience=None)
    assert references.take() == {key: None}
    assert api.asked.empty()


async def test_a_labelled_object_comes_unasked_and_goes_with_its_label(api, references):
    labelled = {"metadata": {"labels": {"phasegate.dev/scripts": "true"}}}
    for reply, delivered in ((labelled, labelled), (secret("a"), None)):
        api.replies.put_nowait(reply)
        references.offer(KEY)
        await references.load({KEY: False}, patience=None)
        assert references.take() == {KEY: delivered}
    assert len(references) == 0

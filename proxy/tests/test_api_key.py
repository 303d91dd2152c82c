import hashlib
import json

import pytest
from guarded_proxy import guarded, problems
from memory_proxy import app

from e2e.harness.manifests import policy, secret

KEYS = {
    "alice": b"key-of-alice\n",
    "bob": b'{"key": "key-of-bob", "plan": "gold", "seats": 5}',
    "bob-next": b'{\n  "key": "next-key", "sub": "bob"\n}\n',
    "carol": b"sha256:" + hashlib.sha256(b"key of carol").hexdigest().encode(),
}
STEP = {"secretRef": {"name": "keys"}}


def with_keys(keys=KEYS, **settings):
    return guarded({"apiKey": STEP | settings}, objects=[secret("keys", keys)])


@pytest.mark.parametrize(
    ("key", "claims"),
    [
        ("key-of-alice", {"sub": "alice"}),
        ("key-of-bob", {"sub": "bob", "plan": "gold", "seats": 5}),
        ("next-key", {"sub": "bob"}),
        ("key of carol", {"sub": "carol"}),
    ],
)
def test_a_key_sets_claims_and_stays_at_the_gateway(guard, key, claims):
    sent = guard(with_keys()).ask("/", f"x-api-key: {key}").sent
    assert json.loads(sent.header("x-claims")) == claims
    assert key not in str(sent)


def test_refusals(guard):
    proxy = guard(with_keys())
    for headers, cause in (
        ([], b"is required"),
        (["X-API-Key:"], b"is required"),
        (["X-API-Key: key-of-alic"], b"is not valid"),
        ([f"X-API-Key: {KEYS['carol'].decode()}"], b"is not valid"),
        (["X-API-Key: key-of-alice", "X-API-Key: other"], b"several"),
    ):
        response = proxy.ask("/", *headers)
        assert (response.status, response.header("www-authenticate")) == (401, "ApiKey")
        assert cause in response.body
    proxy.apply(with_keys({}))
    assert proxy.ask("/", "X-API-Key: key-of-alice").status == 401


def test_other_sources_lose_only_the_key(guard):
    sources = {"from": [{"header": "Authorization"}, {"query": "key"}, {"cookie": "key"}]}
    proxy = guard(with_keys(**sources))
    assert proxy.ask("/", "Authorization: Bearer next-key").sent.header("authorization") is None
    assert proxy.ask("/?a=%2f&key=next-key&b").sent.target == "/?a=%2f&b"
    assert proxy.ask("/", "Cookie: a=1; key=next-key; b=2").sent.header("cookie") == "a=1; b=2"
    proxy.apply(with_keys(forward=True, **sources))
    assert proxy.ask("/?key=next-key").sent.target == "/?key=next-key"


def test_the_key_that_a_policy_gives_the_backend_admits_no_client(guard):
    rewrite = [{"headers": {"set": {"X-API-Key": "key-of-bob"}}}]
    proxy = guard(app(policy(rewrite=rewrite, access=[{"apiKey": STEP}]), secret("keys", KEYS)))
    assert proxy.ask().status == 401
    assert proxy.ask("/", "X-API-Key: key-of-alice").sent.all("x-api-key") == ["key-of-bob"]


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"a": b"hush", "b": b"hush\n"}, "a and b have the same key"),
        ({"a": b" \n"}, "a has no key"),
        ({"a": b'{"token": "hush"}'}, "a has no key"),
        ({"a": b"{key: hush, plan: gold}"}, "a is not a valid JSON object"),
        ({"a": b"hush\nhush2"}, "a has several lines"),
        ({"a": b"sha256:hush"}, "a needs 64 hexadecimal digits"),
    ],
)
def test_a_mistake_is_named_without_the_key(keys, message):
    problem = "\n".join(problems(with_keys(keys)))
    assert f"Secret keys: {message}" in problem
    assert "hush" not in problem

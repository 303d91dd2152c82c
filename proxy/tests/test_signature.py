import base64
import hmac
import json

import pytest
from guarded_proxy import guarded, problems
from memory_proxy import app

from e2e.harness.manifests import policy, secret
from e2e.harness.wire import chunk

KEY = b"a key of some length"
STEP = {"secretRef": {"name": "keys", "key": "shared"}}
KEYS = secret("keys", {"shared": KEY + b"\n", "acme": b'{"key": "the key of acme inc", "plan": 1}'})


def signed(now, target="/", method="GET", body=b"", key=KEY, spell=bytes.hex, hash="sha256"):
    message = f"{method}\n{target}\n{int(now)}\n".encode() + body
    return f"X-Signature: {spell(hmac.digest(key, message, hash))}", f"X-Timestamp: {int(now)}"


def with_signature(**settings):
    return guarded({"signature": STEP | settings}, objects=[KEYS])


def test_every_part_is_covered(guard):
    proxy = guard(with_signature())
    parts = {"target": "/pay?to=a", "method": "POST", "body": b"10"}
    signature, timestamp = signed(proxy.now, **parts)

    def ask(*headers, target, **rest):
        return proxy.ask(target, *headers, **rest)

    assert ask(signature, timestamp, **parts).sent.body == b"10"
    for change in ({"target": "/pay?to=b"}, {"method": "PUT"}, {"body": b"100"}, {"body": b""}):
        assert ask(signature, timestamp, **parts | change).status == 401
    assert ask(signature, f"X-Timestamp: {int(proxy.now) + 1}", **parts).status == 401


def test_the_target_is_checked_as_sent(guard):
    rewrite = [{"path": {"prefix": "/v1", "to": "/v2"}}, {"query": {"remove": ["a"]}}]
    proxy = guard(app(policy(rewrite=rewrite, access=[{"signature": STEP}]), KEYS))
    target = "/v1/x/../%79?a=%2f&b"
    assert proxy.ask(target, *signed(proxy.now, target)).sent.target == "/v2/%79?b"
    assert proxy.ask(target, *signed(proxy.now, "/v2/%79?b")).status == 401


@pytest.mark.parametrize(("skew", "status"), [(-301, 401), (-300, 200), (300, 200), (301, 401)])
def test_the_timestamp_must_be_near(guard, skew, status):
    proxy = guard(with_signature())
    assert proxy.ask("/", *signed(proxy.now + skew)).status == status


@pytest.mark.parametrize("hash", ["sha256", "sha384", "sha512"])
def test_spellings(guard, hash):
    proxy = guard(with_signature(algorithm=hash))
    for spell in (
        lambda raw: f"{hash}={raw.hex().upper()}",
        lambda raw: base64.b64encode(raw).decode(),
        lambda raw: base64.urlsafe_b64encode(raw).decode().rstrip("="),
    ):
        assert proxy.ask("/", *signed(proxy.now, spell=spell, hash=hash)).status == 200


def test_refusals_say_what_is_wrong(guard):
    proxy = guard(with_signature())
    signature, timestamp = signed(proxy.now)
    for headers, cause in (
        ([signature], b"required: X-Signature, X-Timestamp\n"),
        ([signature, "X-Timestamp: 2027-01-01"], b"Unix seconds"),
        ([signature, f"{timestamp}000"], b"Unix seconds"),
        ([signature, "X-Timestamp: 1"], b"more than 5m from now"),
        (["X-Signature: \xff", timestamp], b"not valid"),
        ([signature[:-2], timestamp], b"not valid"),
        ([signature, signature, timestamp], b"not valid"),
    ):
        response = proxy.ask("/", *headers)
        assert (response.status, response.header("www-authenticate")) == (401, "HMAC")
        assert cause in response.body


def test_each_caller_may_have_a_key(guard):
    proxy = guard(with_signature(secretRef={"name": "keys"}))
    headers = signed(proxy.now, key=b"the key of acme inc")
    sent = proxy.ask("/", *headers, "X-Key-Id: acme").sent
    assert json.loads(sent.header("x-claims")) == {"sub": "acme", "plan": 1}
    assert {proxy.ask("/", *headers, f"X-Key-Id: {id}").status for id in ("shared", "x", "")} == {
        401
    }


def test_a_body_in_pieces_is_held_back_until_it_is_checked(guard):
    proxy, body = guard(with_signature()), bytes(range(256)) * 4096
    headers = signed(proxy.now, "/", "POST", body)
    client = proxy.send("/", *headers, "Transfer-Encoding: chunked", method="POST")
    client.send(chunk(body[:100_000]), chunk(body[100_000:]))
    assert not proxy.upstreams
    assert proxy.finish(client.send(chunk(b""))).sent.body == body


def test_a_large_body_is_refused_at_once_unless_bodies_are_not_signed(guard):
    proxy = guard(with_signature(maxBodySize=4))
    headers = signed(proxy.now, method="POST")
    assert proxy.ask("/", *headers, "Content-Length: 5", method="POST").status == 413
    proxy.apply(with_signature(maxBodySize=4, body=False))
    assert proxy.ask("/", *headers, method="POST", body=b"12345").sent.body == b"12345"


def test_large_bodies_that_wait_are_bounded_and_hold_up_no_small_one(guard):
    proxy = guard(with_signature(maxBodySize="16Mi"))
    headers = signed(proxy.now, "/", "POST", b"small")

    def upload():
        return proxy.send("/", *headers, f"Content-Length: {16 * 2**20}", method="POST")

    waiting = [upload() for _ in range(4)]
    assert upload().message().status == 503
    assert proxy.ask("/", *headers, method="POST", body=b"small").status == 200
    waiting[0].leave()
    assert not upload().received


def test_a_short_key_is_an_error():
    objects = guarded({"signature": STEP}, objects=[secret("keys", {"shared": b"short"})])
    assert "shared needs at least 16 characters" in problems(objects)[0]

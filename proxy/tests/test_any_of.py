import json

import pytest
from guarded_proxy import guarded, problems
from signers import Signer

from e2e.harness.backends import Echo
from e2e.harness.manifests import secret

OFFICE = {"ip": {"allow": ["10.0.0.0/8"]}}
JWT = {"jwt": {"secretRef": {"name": "keys", "key": "jwt"}}}
API_KEY = {"apiKey": {"secretRef": {"name": "keys", "key": "robot"}}}
KEYS = secret("keys", {"jwt": Signer().stored, "robot": b"beep"})


def any_of(*alternatives, **more):
    return guarded({"anyOf": list(alternatives), **more}, objects=[KEYS])


def test_any_one_admits_and_only_it_sets_claims(guard):
    proxy = guard(any_of(OFFICE, JWT, API_KEY))
    forged = Signer(kid="other").bearer(sub="root")
    admitted = [
        proxy.ask("/", forged, address="10.0.0.1"),
        proxy.ask("/", Signer().bearer(), "X-API-Key: beep"),
        proxy.ask("/", forged, "X-API-Key: beep"),
    ]
    subjects = [json.loads(response.sent.header("x-claims")).get("sub") for response in admitted]
    assert subjects == [None, "alice", "robot"]


def test_a_refusal_offers_every_challenge_and_cause(guard):
    response = guard(any_of(OFFICE, JWT, JWT, API_KEY)).ask("/", "X-API-Key: wrong")
    assert (response.status, response.all("www-authenticate")) == (401, ["Bearer", "ApiKey"])
    assert (
        response.body.count(b"token is required") == response.body.count(b"key is not valid") == 1
    )
    assert guard(any_of(OFFICE, JWT, onDeny={"status": 404})).ask().status == 404


def test_an_alternative_whose_when_is_not_true_admits_nobody(guard):
    health = OFFICE | {"when": "request.under('/health') && request.query.probe == '1'"}
    proxy = guard(any_of(health))
    targets = ("/health?probe=1", "/?probe=1", "/health", "/health%2Fx?probe=1")
    assert [proxy.ask(t, address="10.0.0.1").status for t in targets] == [200, 403, 403, 403]


def test_alternatives_that_wait(guard, own):
    says = [401]
    service = own(
        Echo(answer=lambda wire, _: wire.respond(says[0], "X-User: ann", "Set-Cookie: a"))
    )
    external = {
        "url": f"http://{service.address}/",
        "signIn": {"url": "/in"},
        "copyHeaders": ["X-User"],
        "alwaysSetCookie": False,
    }
    proxy = guard(any_of(OFFICE, {"externalAuth": external}, {"externalAuth": external}, API_KEY))
    assert proxy.ask("/", "X-User: root", address="10.0.0.1").sent.header("x-user") is None
    assert not service.requests
    assert proxy.ask().status == 302
    says[0] = 500
    assert [proxy.ask("/", *key).status for key in ([], ["X-API-Key: beep"])] == [503, 200]
    assert [bool(request.failure) for request in proxy.logged[-2:]] == [True, False]
    says[0] = 200
    response = proxy.ask()
    assert (response.sent.header("x-user"), response.header("set-cookie")) == ("ann", "a")


@pytest.mark.parametrize(
    ("alternatives", "message"),
    [
        ([], "anyOf: needs 1 or more entries"),
        ([OFFICE | JWT], "give each its own step"),
        ([{"headers": {}}], "anyOf[0].headers: unknown field"),
        ([OFFICE | {"onDeny": {"status": 404}}], "belongs on the `anyOf` step itself"),
        ([OFFICE, {"apiKey": {"secretRef": {"name": "absent"}}}], "absent was not found"),
    ],
)
def test_a_mistake_in_any_alternative_closes_the_location(guard, alternatives, message):
    assert any(message in problem for problem in problems(any_of(*alternatives)))
    assert guard(any_of(*alternatives)).ask(address="10.0.0.1").status == 503

import json
import threading

import pytest
from guarded_proxy import guarded
from signers import PUBLIC_ALGORITHMS, Signer

from e2e.harness.backends import Echo
from e2e.harness.credentials import authority
from e2e.harness.manifests import secret
from phasegate_proxy.access.key_sets import GRACE, MAX_DISTANCE, OUTAGE, REFRESH

K1, K2 = Signer(kid="k1"), Signer(kid="k2")


class Provider(Echo):
    def __init__(self, **options):
        super().__init__(answer=self.publish, **options)
        self.url = f"{'https' if options else 'http'}://{self.address}"
        self.discovery = {"issuer": self.url, "jwks_uri": f"{self.url}/keys"}
        self.keys, self.status, self.document = [K1.jwk()], 200, None
        self.may_answer = threading.Event()
        self.may_answer.set()

    def publish(self, wire, request):
        self.may_answer.wait()
        documents = {
            "/keys": {"keys": self.keys},
            "/.well-known/openid-configuration": self.discovery,
        }
        usual = json.dumps(documents[request.target]).encode()
        body = usual if self.document is None else self.document
        wire.respond(self.status, "Location: /keys", body=body)

    def policy(self, objects=(), **settings):
        trusted = {"issuer": self.url, "audiences": ["api"], "jwksUrl": f"{self.url}/keys"}
        return guarded({"jwt": trusted | settings}, objects=objects)

    def bearer(self, signer=K1, **claims):
        return signer.bearer(iss=self.url, aud="api", **claims)


@pytest.fixture
def provider(own):
    return own(Provider())


@pytest.fixture
def proxy(guard, provider):
    """One that has fetched k1."""
    started = guard(provider.policy())
    assert started.ask("/", provider.bearer()).status == 200
    return started


def test_a_new_key_costs_one_shared_fetch_and_outlives_the_provider(proxy, provider):
    provider.keys.append(K2.jwk())
    provider.may_answer.clear()
    proxy.now += 1
    leaver, *clients = [proxy.send("/", provider.bearer(K2, sub=f"u{n}")) for n in range(21)]
    leaver.leave()
    assert proxy.ask("/", provider.bearer()).status == 200  # known keys wait for nothing
    provider.may_answer.set()
    assert [proxy.finish(client).status for client in clients] == [200] * 20
    assert len(provider.requests) == 2

    provider.close()
    proxy.apply(provider.policy(leeway="1s"))
    for step in (0, REFRESH, GRACE, OUTAGE / 2):
        proxy.now += step
        assert proxy.ask("/", provider.bearer(K2)).status == 200
    proxy.now += OUTAGE / 2
    assert proxy.ask("/", provider.bearer(K2)).status == 503


def test_made_up_keys_cannot_flood_the_provider(proxy, provider):
    token = provider.bearer(K2)
    for _ in range(240):
        proxy.now += 0.25
        assert proxy.ask("/", token).status == 401
    assert len(provider.requests) == 1 + 8
    provider.keys.append(K2.jwk())
    proxy.now += MAX_DISTANCE
    assert proxy.ask("/", token).status == 200


@pytest.mark.parametrize("noticed_by", ["new key", "routine", "first request in a while"])
def test_a_withdrawn_key_takes_its_cached_tokens_along(proxy, provider, noticed_by):
    cached = provider.bearer()
    assert proxy.ask("/", cached).status == 200
    provider.keys = [K2.jwk()]
    if noticed_by == "new key":
        proxy.now += 1
        assert proxy.ask("/", provider.bearer(K2)).status == 200
    elif noticed_by == "routine":
        proxy.now += REFRESH
        provider.may_answer.clear()
        assert proxy.ask("/", cached).status == 200
        proxy.wait_until(lambda: len(provider.requests) == 2)
        provider.may_answer.set()
        assert proxy.ask("/", provider.bearer(K2)).status == 200
    else:
        proxy.now += REFRESH + GRACE
    assert proxy.ask("/", cached).status == 401


def test_a_key_may_be_replaced_under_its_id_or_have_none(proxy, provider):
    provider.keys = [K2.jwk(kid="k1"), K1.jwk(kid=None)]
    proxy.now += 1
    for signer, headers in ((K2, {"kid": "k1"}), (K2, {}), (K1, {"kid": "any"})):
        assert proxy.ask("/", provider.bearer(signer, headers=headers)).status == 200


def test_every_algorithm_works_among_keys_that_are_passed_over(guard, provider):
    signers = [Signer(algorithm) for algorithm in PUBLIC_ALGORITHMS]
    unfit = {
        Signer("HS256", "shared"): {},
        Signer(kid="leaked"): {"private": True},
        Signer(kid="encrypts"): {"use": "enc"},
        Signer(kid="wraps"): {"key_ops": ["wrapKey"]},
        Signer("PS256", "k2"): {"alg": "RS256"},
    }
    junk = [{}, {"kty": "RSA", "n": 5, "e": []}, {"kty": "EC", "crv": "P-256", "x": "A", "y": "A"}]
    provider.keys = junk + [s.jwk(**more) for s, more in unfit.items()] + [s.jwk() for s in signers]
    proxy = guard(provider.policy())
    assert {proxy.ask("/", provider.bearer(signer)).status for signer in signers} == {200}
    assert {proxy.ask("/", provider.bearer(signer)).status for signer in unfit} == {401}


@pytest.mark.parametrize("unset", [{"alg": None}, {"use": None}, {"d": None}, {"key_ops": []}])
def test_a_member_with_no_value_counts_as_absent(guard, provider, unset):
    provider.keys = [K1.jwk() | unset]
    assert guard(provider.policy()).ask("/", provider.bearer()).status == 200


def test_the_log_says_when_no_key_fits_an_algorithm_for_signing(guard, provider, caplog):
    provider.keys = [K1.jwk(alg="RSA-OAEP")]
    assert guard(provider.policy()).ask("/", provider.bearer()).status == 401
    assert "publishes no usable key" in caplog.text


@pytest.mark.parametrize(
    ("status", "document", "logged"),
    [
        (500, None, "answers 500"),
        (302, None, "answers 302"),
        (200, b"<html>", "is not a key set"),
        (200, b"", "is not a key set"),
        (200, b" " * 2**21, "larger than"),
    ],
    ids=["error", "redirect", "page", "empty", "huge"],
)
def test_without_keys_the_answer_is_503_until_they_come(
    guard, provider, caplog, status, document, logged
):
    provider.status, provider.document = status, document
    proxy = guard(provider.policy())
    assert proxy.ask("/").status == 401
    assert not provider.requests
    assert [proxy.ask("/", provider.bearer()).status for _ in range(3)] == [503] * 3
    assert len(provider.requests) == 1
    assert logged in caplog.text
    provider.status, provider.document = 200, None
    proxy.now += 1
    assert proxy.ask("/", provider.bearer()).status == 200


def test_discovery_over_tls_with_a_private_authority(guard, own, caplog):
    root = authority()
    provider = own(Provider(tls=root.issue("127.0.0.1").server_context()))
    proxy = guard(provider.policy(jwksUrl=None))
    assert proxy.ask("/", provider.bearer()).status == 503
    assert "CERTIFICATE_VERIFY_FAILED" in caplog.text

    ca = {"name": "ca", "key": "ca.crt"}
    proxy.apply(provider.policy([secret("ca", {"ca.crt": root.pem})], jwksUrl=None, caSecretRef=ca))
    honest = provider.discovery
    for change, logged in (
        ({"issuer": f"{provider.url}/"}, "`issuer` must be the same"),
        ({"jwks_uri": f"http://{provider.address}/keys"}, "jwks_uri is not https"),
    ):
        provider.discovery = honest | change
        assert proxy.ask("/", provider.bearer()).status == 503
        assert logged in caplog.text
        proxy.now += MAX_DISTANCE
    provider.discovery = honest
    assert proxy.ask("/", provider.bearer()).status == 200


def test_in_a_cluster_a_tenant_s_key_set_is_under_the_address_check(guard, provider, caplog):
    assert guard(provider.policy(), in_cluster=True).ask("/", provider.bearer()).status == 503
    assert "loopback, link-local or Phasegate itself" in caplog.text
    assert provider.connections == 0

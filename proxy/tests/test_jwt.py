import base64
import hmac
import json
import random

import pytest
from guarded_proxy import guarded, problems
from memory_proxy import app
from signers import PUBLIC_ALGORITHMS, Signer

from e2e.harness.manifests import policy, secret
from phasegate_proxy.access.tokens import Token

KEY = {"secretRef": {"name": "keys", "key": "key"}}
SIGNER = Signer()


def with_key(stored=SIGNER.stored, **settings):
    return guarded({"jwt": KEY | settings}, objects=[secret("keys", {"key": stored})])


def segment(data):
    data = data if isinstance(data, bytes) else json.dumps(data).encode()
    return base64.urlsafe_b64encode(data).rstrip(b"=").decode()


def cause(response):
    assert response.sent is None
    assert response.status == 401
    return response.header("www-authenticate").partition("error_description=")[2].strip('"')


@pytest.mark.parametrize("algorithm", [*PUBLIC_ALGORITHMS, "HS256", "HS384", "HS512"])
def test_each_algorithm_admits_its_key_s_tokens_and_no_others(guard, algorithm):
    signer = Signer(algorithm)
    proxy = guard(with_key(signer.stored))
    sent = proxy.ask("/", header := signer.bearer(role="admin")).sent
    assert json.loads(sent.header("x-claims"))["role"] == "admin"
    assert f"Authorization: {sent.header('authorization')}" == header
    assert cause(proxy.ask("/", Signer(algorithm, "k2").bearer())) == "the token is not valid"


def test_the_key_fixes_the_algorithms(guard):
    signer = Signer("RS256")
    proxy = guard(with_key(signer.stored))
    body = signer.token().split(".")[1]
    for algorithm in ("none", "HS256", "ES256", "EdDSA", "RS1"):
        signed = f"{segment({'alg': algorithm})}.{body}"
        for signature in (b"", hmac.digest(signer.stored, signed.encode(), "sha256")):
            assert cause(proxy.ask("/", f"Authorization: Bearer {signed}.{segment(signature)}"))
    proxy.apply(with_key(signer.stored, algorithms=["PS256"]))
    assert cause(proxy.ask("/", signer.bearer())) == "the token's algorithm is not accepted"
    assert proxy.ask("/", Signer("PS256").bearer()).status == 200


@pytest.mark.parametrize(
    ("claims", "expected"),
    [
        ({}, None),
        ({"aud": ["other", "api"], "sub": 7, "iat": 2**40, "exp": 2.5**30}, None),
        ({"exp": None}, "the token has no exp claim"),
        ({"exp": 1}, "the token has expired"),
        ({"exp": "99999999999"}, "the token's exp or nbf is not a number"),
        ({"exp": float("inf")}, "the token is not valid"),
        ({"nbf": True}, "the token's exp or nbf is not a number"),
        ({"nbf": 2**40}, "the token is not valid yet"),
        ({"iss": None}, "the token is from another issuer"),
        ({"iss": ["us"]}, "the token is from another issuer"),
        ({"aud": None}, "the token is for another audience"),
        ({"aud": "ap"}, "the token is for another audience"),
        ({"aud": "api2"}, "the token is for another audience"),
        ({"aud": {"api": 1}}, "the token is for another audience"),
        (
            {"headers": {"crit": ["x"], "x": 1}},
            "the token needs an extension that is not supported",
        ),
    ],
)
def test_claims(guard, claims, expected):
    proxy = guard(with_key(issuer="us", audiences=["api"]))
    response = proxy.ask("/", SIGNER.bearer(**{"iss": "us", "aud": "api", **claims}))
    assert response.status == 200 if expected is None else cause(response) == expected


def test_a_huge_number_leaves_the_other_claims_usable(guard):
    steps = [{"jwt": KEY}, {"require": "claims.sub == 'alice' && claims.ids[0].size() == 31"}]
    proxy = guard(guarded(*steps, objects=[secret("keys", {"key": SIGNER.stored})]))
    assert proxy.ask("/", SIGNER.bearer(ids=[10**30], aud="anyone")).status == 200


def test_a_missing_token_gets_a_bare_challenge_whatever_invalid_status_is(guard):
    proxy = guard(with_key(invalidStatus=403))
    for headers in ([], ["Authorization: Basic eDp5"], ["Authorization: Bearer"]):
        response = proxy.ask("/", *headers)
        assert (response.status, response.header("www-authenticate")) == (401, "Bearer")
    assert proxy.ask("/", "Authorization: Bearer x").status == 403
    assert proxy.ask("/", f"authorization:\tbEARER  {SIGNER.token()} ").status == 200


def test_damaged_tokens_are_refused_even_beside_a_cached_original(guard):
    proxy, token, dice = guard(with_key()), SIGNER.token(), random.Random(6)
    assert proxy.ask("/", f"Authorization: Bearer {token}").status == 200
    head, body, signature = token.split(".")
    damaged = [
        f"{head}.{segment({'sub': 'root', 'exp': 2**40})}.{signature}",
        f"{head}.{segment([1])}.{signature}",
        f"{segment({'alg': ['ES256']})}.{body}.{signature}",
        ".".join((head, segment(b'{"a":' * 5000), signature)),
        f"{head}.{body}",
        f"{head}.{body}.{body}.{signature}",
    ]
    for _ in range(200):
        at = dice.randrange(len(token) - 1)
        odd = dice.choice([c for c in "A.=+/ \xff" if c != token[at]] + [""])
        damaged.append(token[:at] + odd + token[at + 1 :])
    for text in damaged:
        assert cause(proxy.ask("/", f"Authorization: Bearer {text}"))


def test_a_token_is_verified_once_and_kept_no_longer_than_it_or_its_key(guard, monkeypatch):
    checks, real = [], Token.is_signed_by
    monkeypatch.setattr(Token, "is_signed_by", lambda *given: checks.append(1) or real(*given))
    proxy = guard(with_key(leeway="5s"))
    brief, lasting = SIGNER.bearer(exp=proxy.now + 10), SIGNER.bearer()
    proxy.now += 14
    assert [proxy.ask("/", token).status for token in (brief, lasting) * 3] == [200] * 6
    assert len(checks) == 2
    proxy.now += 1
    assert cause(proxy.ask("/", brief)) == "the token has expired"
    proxy.apply(with_key(Signer(kid="k2").stored, leeway="5s"))
    assert cause(proxy.ask("/", lasting)) == "the token is not valid"


def test_one_step_s_verdict_is_not_another_s(guard):
    steps = [{"jwt": KEY}, {"when": "request.under('/admin')", "jwt": KEY | {"issuer": "admins"}}]
    proxy = guard(guarded(*steps, objects=[secret("keys", {"key": SIGNER.stored})]))
    token = SIGNER.bearer()
    assert [proxy.ask(path, token).status for path in ("/", "/admin")] == [200, 401]


def test_token_sources(guard):
    sources = [{"header": "Authorization"}, {"header": "X-Token"}, {"cookie": "s"}, {"query": "t"}]
    proxy, token = guard(with_key(**{"from": sources})), SIGNER.token()
    for request in (
        ("/", f"X-Token: {token}"),
        ("/", "Authorization: Basic eDp5", f"Cookie: a=1; s={token}"),
        ("/", "Cookie: ss=1", f'Cookie: s="{token}"'),
        (f"/?tt=1&t={token.replace('.', '%2E')}",),
    ):
        assert proxy.ask(*request).sent.target == request[0]
    assert cause(proxy.ask(f"/?t={token}", "X-Token: stale")) == "the token is not valid"
    for request in (
        ("/", SIGNER.bearer(), "authorization: Bearer other"),
        ("/", f"X-Token: {token}", "X_Token: other"),
        ("/", f"Cookie: s={token}; s=other"),
        (f"/?t={token}&%74=other",),
    ):
        assert cause(proxy.ask(*request)) == "the request has several tokens"


def test_a_policy_may_replace_the_token_for_the_backend(guard):
    access = [{"jwt": KEY}, {"headers": {"set": {"Authorization": "Bearer internal"}}}]
    proxy = guard(app(policy(access=access), secret("keys", {"key": SIGNER.stored})))
    assert proxy.ask("/", SIGNER.bearer()).sent.all("authorization") == ["Bearer internal"]


def test_a_token_that_a_policy_makes_is_the_one_checked(guard):
    rewrite = [{"headers": {"set": {"Authorization": "Bearer {{ request.cookies.t }}"}}}]
    objects = policy(rewrite=rewrite, access=[{"jwt": KEY}]), secret("keys", {"key": SIGNER.stored})
    proxy = guard(app(*objects))
    assert proxy.ask("/", f"Cookie: t={SIGNER.token()}").status == 200
    assert proxy.ask("/", "Cookie: t=forged", SIGNER.bearer()).status == 401


def test_each_issuer_has_its_own_keys_and_audiences(guard):
    staff, partners = Signer("RS256"), Signer("EdDSA")
    issuers = [
        {"issuer": name, "audiences": [audience], "secretRef": {"name": "keys", "key": name}}
        for name, audience in (("staff", "web"), ("partners", "api"))
    ]
    keys = secret("keys", {"staff": staff.stored, "partners": partners.stored})
    proxy = guard(guarded({"jwt": {"issuers": issuers}}, objects=[keys]))
    assert [
        proxy.ask("/", signer.bearer(iss=issuer, aud=audience)).status
        for signer, issuer, audience in (
            (staff, "staff", "web"),
            (partners, "partners", "api"),
            (partners, "staff", "web"),
            (partners, "partners", "web"),
        )
    ] == [200, 200, 401, 401]


def test_keys_as_people_save_them(guard):
    old, new, shared = Signer(), Signer("RS256"), Signer("HS256")
    proxy = guard(with_key(b"\xef\xbb\xbf" + (old.stored + new.stored).replace(b"\n", b"\r\n")))
    assert [proxy.ask("/", signer.bearer()).status for signer in (old, new)] == [200, 200]
    proxy.apply(with_key(shared.stored + b"\n"))
    assert proxy.ask("/", shared.bearer()).status == 200
    shared.key += b"\n"
    assert proxy.ask("/", shared.bearer()).status == 200


@pytest.mark.parametrize(
    ("objects", "message"),
    [
        (with_key(b"short"), "needs at least 32 bytes"),
        (with_key(b"".join(SIGNER.stored.splitlines()[1:-1])), "looks like a public key"),
        (with_key(algorithms=["HS256"]), "the key verifies ES256, not HS256"),
        (with_key(issuers=[KEY]), "secretRef: belongs in each entry of `issuers`"),
        (guarded({"jwt": {}}), "needs `secretRef`, `jwksUrl`, or an `issuer`"),
        (guarded({"jwt": {"jwksUrl": "https://a.test", "issuer": "a"}}), "audiences: is required"),
        (
            guarded({"jwt": {"jwksUrl": "https://a.test", "audiences": ["a"]}}),
            "issuer: is required",
        ),
        (guarded({"jwt": {"issuer": "us", "audiences": ["a"]}}), "must be an http:// or https://"),
    ],
)
def test_a_mistake_is_named_and_closes_the_location(guard, objects, message):
    assert any(message in problem for problem in problems(objects))
    assert guard(objects).ask("/", SIGNER.bearer()).status == 503

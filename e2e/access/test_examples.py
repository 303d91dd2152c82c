"""The access examples, served by `phasegate run` as docs/access.md shows."""

import hmac
import json
import shutil
import textwrap
import time
from urllib.parse import parse_qs, urlencode, urlsplit

import bcrypt
import pytest
from jwt.algorithms import RSAAlgorithm

from e2e.harness import manifests
from e2e.harness.backends import Echo
from e2e.harness.gateway import Proxy
from e2e.harness.processes import Process, free_port, wait_until
from e2e.harness.tools import REPOSITORY, tool

EXAMPLES = "version-rewrite", "jwt-denylist", "signed-chain", "oauth2-proxy"
SIGNING_KEY = b"the partners' signing key"
PASSWORD_HASH = bcrypt.hashpw(b"open sesame", bcrypt.gensalt(4))


def edit(file, old, new):
    text = file.read_text()
    assert old in text
    file.write_text(text.replace(old, new))


@pytest.fixture(scope="module")
def provider(issuer):
    def publish(wire, request):
        documents = {
            "/.well-known/openid-configuration": {"issuer": url, "jwks_uri": f"{url}/keys"},
            "/keys": {"keys": [RSAAlgorithm.to_jwk(issuer.key.public_key(), as_dict=True)]},
        }
        wire.respond(200, body=json.dumps(documents[request.target]).encode())

    with Echo(answer=publish) as server:
        url = f"http://{server.address}"
        yield url


@pytest.fixture(scope="module")
def oauth2_proxy(tmp_path_factory, provider):
    folder, port = tmp_path_factory.mktemp("oauth2-proxy"), free_port()
    (folder / "users").write_bytes(b"ann:%b\n" % PASSWORD_HASH)
    options = f"""
        --http-address=127.0.0.1:{port} --reverse-proxy --set-xauthrequest --email-domain=*
        --provider=oidc --oidc-issuer-url={provider} --skip-oidc-discovery
        --oidc-jwks-url={provider}/keys --login-url={provider}/login --redeem-url={provider}/token
        --client-id=wiki --client-secret=unused --cookie-secret={"c" * 32} --cookie-secure=false
        --htpasswd-file={folder / "users"} --htpasswd-user-group=readers,writers
    """
    with Process([tool("oauth2-proxy"), *options.split()], folder / "output.log") as process:
        process.wait_for_port(port)
        yield f"127.0.0.1:{port}"


@pytest.fixture(scope="module")
def gateway(tmp_path_factory, provider, oauth2_proxy):
    folder = tmp_path_factory.mktemp("examples")
    for name in EXAMPLES:
        shutil.copytree(REPOSITORY / "examples" / name, folder / name)
    edit(folder / "jwt-denylist/policy.yaml", "https://login.example.com", provider)
    edit(folder / "oauth2-proxy/policy.yaml", "oauth2-proxy.default.svc:4180", oauth2_proxy)
    with Echo() as backend:
        more = [
            manifests.secret("signing", {"partners": SIGNING_KEY}, "default"),
            manifests.ingress(),
            manifests.service("web", backend),
            manifests.secret("users", {"ann": PASSWORD_HASH}),
            manifests.policy(access=[{"basicAuth": {"secretRef": {"name": "users"}}}]),
        ]
        (folder / "more.yaml").write_text(manifests.to_yaml(more))
        services = dict.fromkeys(("mobile", "accounts", "partners", "wiki"), backend.address)
        services["oauth2-proxy"] = oauth2_proxy
        options = [f"--backend={name}={address}" for name, address in services.items()]
        arguments = (*EXAMPLES, "more.yaml", *options, "--trusted-proxy=127.0.0.1")
        with Proxy(folder, "run", *arguments) as proxy:
            yield proxy.wait_ready()


def test_version_rewrite(gateway):
    for asked, seen in (
        ("/v1/items?platform=ios", "/v2/items?client=ios"),
        ("/v1/items?platform=ios&client=tv", "/v2/items?client=tv"),
        ("/v2/items?platform=arm", "/v2/items?platform=arm"),
    ):
        assert gateway.request(asked, "mobile.example.com").echoed.target == seen


def test_jwt_with_a_deny_list_and_an_admin_path(gateway, provider, issuer):
    def ask(target, sub, **claims):
        token = issuer.bearer(sub, **{"iss": provider, "aud": "accounts", **claims})
        return gateway.request(target, "accounts.example.com", headers=token | {"X-User": "root"})

    assert gateway.request("/", "accounts.example.com").status == 401
    assert ask("/", "alice").echoed.all("x-user") == ["alice"]
    assert ask("/", "alice", aud="another").status == 401
    assert ask("/admin", "alice", role="admin").status == 200
    assert {ask(path, "alice").status for path in ("/admin", "/x/../%41dmin/y")} == {403}
    assert ask("/", "mallory", role="admin").status == 403
    edit(gateway.folder / "jwt-denylist/banned.yaml", "mallory", "alice")
    wait_until(lambda: ask("/", "alice").status == 403)
    assert ask("/", "mallory").status == 200


def test_internal_addresses_skip_the_signature_but_not_the_throttle(gateway):
    def ask(address, **headers):
        headers["X-Forwarded-For"] = address
        options = {"method": "POST", "headers": headers, "body": b"10"}
        return gateway.request("/orders?a=1", "partners.example.com", **options).status

    now = str(int(time.time()))
    digest = hmac.digest(SIGNING_KEY, f"POST\n/orders?a=1\n{now}\n10".encode(), "sha256").hex()
    signed = {"X-Timestamp": now, "X-Signature": digest}
    assert [ask("192.0.2.1"), ask("192.0.2.1", **signed)] == [401, 200]
    for address, headers in (("10.0.0.1", {}), ("192.0.2.2", signed)):
        statuses = [ask(address, **headers) for _ in range(30)]
        assert (statuses[:5], set(statuses)) == ([200] * 5, {200, 429})


def test_signing_in_with_a_real_oauth2_proxy(gateway, provider):
    host, target = "wiki.example.com", "/page?a=1&b=2"
    start = gateway.request(target, host, headers={"X-Auth-Request-User": "root"})
    login = urlsplit(gateway.request(start.header("location"), host).header("location"))
    assert f"{login.scheme}://{login.netloc}" == provider
    assert parse_qs(login.query)["state"][0].endswith(f":{target}")

    form = urlencode({"username": "ann", "password": "open sesame", "rd": target}).encode()
    typed = {"Content-Type": "application/x-www-form-urlencoded"}
    signed_in = gateway.request("/oauth2/sign_in", host, method="POST", headers=typed, body=form)
    session = {"Cookie": signed_in.all("set-cookie")[-1].partition(";")[0]}
    seen = gateway.request(target, host, headers=session | {"X-Auth-Request-User": "root"}).echoed
    assert seen.all("x-auth-request-user") == ["ann"]
    assert gateway.request("/settings", host, headers=session).status == 403
    edit(gateway.folder / "oauth2-proxy/policy.yaml", "'editors'", "'writers'")
    wait_until(lambda: gateway.request("/settings", host, headers=session).status == 200)


def test_a_real_worker_checks_passwords(gateway):
    for credential, status in (("YW5uOm9wZW4gc2VzYW1l", 200), ("YW5uOmJhcmxleQ==", 401)):
        assert gateway.request(headers={"Authorization": f"Basic {credential}"}).status == status


@pytest.mark.parametrize("name", EXAMPLES)
def test_the_page_shows_each_example_s_steps(name):
    policy = (REPOSITORY / "examples" / name / "policy.yaml").read_text()
    steps = textwrap.dedent(policy.partition("targetRefs:")[2].partition("\n")[2])
    assert steps and steps in (REPOSITORY / "docs/access.md").read_text()

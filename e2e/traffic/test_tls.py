"""TLS towards clients: certificates, sessions, redirects and passthrough."""

import socket
import ssl
import subprocess
import tempfile
from pathlib import Path

import pytest
from cryptography import x509

from e2e.harness import credentials, manifests
from e2e.harness.backends import Echo
from e2e.harness.manifests import HOST
from e2e.harness.tools import tool
from e2e.harness.wire import Wire, head
from e2e.traffic.parts import HOST_LINE, hello, passed_through

DEFAULT = "CN=Phasegate default certificate"
CHALLENGE = "/.well-known/acme-challenge/t_1-A"


@pytest.fixture
def site(echo):
    return [manifests.ingress(tls="app-tls"), manifests.service("web", echo)]


@pytest.fixture
def secret(root_authority):
    return manifests.tls_secret("app-tls", root_authority.issue(HOST))


def presented(gateway, name=HOST):
    with gateway.connect_tls(name) as client:
        return x509.load_der_x509_certificate(client.socket.getpeercert(binary_form=True))


def subject(gateway, name=HOST):
    return presented(gateway, name).subject.rfc4514_string()


def s_client(gateway, *options):
    command = [tool("openssl"), "s_client", "-connect", f"127.0.0.1:{gateway.https_port}"]
    request = head("GET / HTTP/1.1", HOST_LINE, "Connection: close")
    command += ["-servername", HOST, "-ign_eof", *options]
    done = subprocess.run(command, input=request, capture_output=True, timeout=30)
    return (done.stdout + done.stderr).decode()


@pytest.mark.parametrize("use_rsa", [False, True])
def test_openssl_verifies_either_key_with_either_version(
    gateway, site, root_authority, tmp_path, use_rsa
):
    gateway.apply(
        site, manifests.tls_secret("app-tls", root_authority.issue(HOST, use_rsa=use_rsa))
    )
    trust = ["-CAfile", root_authority.save(tmp_path, "ca")[0], "-verify_hostname", HOST]
    for version in ("1.2", "1.3"):
        said = s_client(gateway, f"-tls{version.replace('.', '_')}", "-alpn", "http/1.1", *trust)
        for part in (f"New, TLSv{version}", "Verification: OK", "protocol: http/1.1", "1.1 200"):
            assert part in said
        assert "unexpected eof" not in said


def test_old_versions_and_weak_ciphers_are_refused(gateway, site, secret):
    gateway.apply(site, secret)
    assert "alert protocol version" in s_client(gateway, "-tls1_1", "-cipher", "ALL:@SECLEVEL=0")
    assert "handshake failure" in s_client(gateway, "-tls1_2", "-cipher", "ECDHE-ECDSA-AES128-SHA")


def test_any_worker_resumes_a_session(run_gateway, site, secret, tmp_path):
    gateway = run_gateway(site, secret, workers=2)
    for version in ("-tls1_2", "-tls1_3"):
        s_client(gateway, version, "-sess_out", tmp_path / "session")
        for _ in range(8):
            said = s_client(gateway, version, "-sess_in", tmp_path / "session")
            assert "Reused, TLS" in said
            assert "HTTP/1.1 200" in said


def test_a_name_matches_in_any_case(gateway, site, secret):
    gateway.apply(site, secret)
    assert subject(gateway, "APP.Example.COM") == subject(gateway, f"{HOST}.") == f"CN={HOST}"
    with gateway.connect_tls("APP.Example.COM") as client:
        assert client.request("/", "APP.Example.COM").status == 200


@pytest.mark.parametrize("order", [1, -1])
def test_an_exact_name_beats_a_wildcard(gateway, site, secret, root_authority, order):
    wild = manifests.tls_secret("wild-tls", root_authority.issue("*.example.com"))
    both = [[site, secret], [manifests.ingress("wild", "*.example.com", tls="wild-tls"), wild]]
    gateway.apply(both[::order][0])
    gateway.apply(both[::order])
    names = (HOST, "x.example.com", "x.y.example.com", "example.com", None)
    assert [subject(gateway, name) for name in names] == [
        *(f"CN={HOST}", "CN=*.example.com", DEFAULT, DEFAULT, DEFAULT)
    ]


def test_the_platform_can_name_the_default_certificate(run_gateway, site, root_authority):
    fallback = manifests.tls_secret("any", root_authority.issue("any.test"), namespace="phasegate")
    gateway = run_gateway(site, fallback, arguments=["--default-certificate", "phasegate/any"])
    assert {subject(gateway, name) for name in (HOST, "unknown.test", None)} == {"CN=any.test"}


@pytest.mark.parametrize("order", [1, -1])
def test_a_chain_is_served_whole_in_whatever_order_it_is_stored(
    gateway, site, root_authority, order
):
    middle = credentials.authority("Middle", root_authority)
    gateway.apply(site, manifests.tls_secret("app-tls", *[middle.issue(HOST), middle][::order]))
    with gateway.connect_tls(context=root_authority.client_context()) as client:
        assert client.request("/", HOST).status == 200


def test_a_certificate_is_renewed_under_open_connections(gateway, site, root_authority, own):
    gateway.apply(site)
    assert subject(gateway) == DEFAULT
    clients = []
    for leaf in (root_authority.issue(HOST), root_authority.issue(HOST)):
        clients.append(own(gateway.connect_tls()))
        gateway.apply(site, manifests.tls_secret("app-tls", leaf))
        assert presented(gateway) == leaf.certificate
        assert {client.request("/", HOST).status for client in clients} == {200}


def test_a_key_reaches_no_file_and_no_log(run_gateway, site, root_authority, tmp_path, own):
    good, other = root_authority.issue(HOST), root_authority.issue("other.test")
    mismatched = manifests.secret("bad", {"tls.crt": other.pem, "tls.key": good.key_pem})
    temporary = own(tempfile.TemporaryDirectory())  # under `tmp_path`, too long for a Unix socket
    objects = [manifests.ingress("other", "other.test", tls="bad"), mismatched]
    gateway = run_gateway(
        site, manifests.tls_secret("app-tls", good), objects, env={"TMPDIR": temporary}
    )
    assert (subject(gateway), subject(gateway, "other.test")) == (f"CN={HOST}", DEFAULT)
    paths = [*tmp_path.rglob("*"), *Path(temporary).rglob("*")]
    files = [path for path in paths if path.is_file() and path != gateway.file]
    assert gateway.process.log in files
    for path in files:
        assert good.key_pem.splitlines()[2] not in path.read_bytes()


def test_plain_http_is_redirected_unless_a_policy_says_not_to(gateway, site, secret):
    gateway.apply(site, secret)
    response = gateway.request("/a%2Fb?c", f"{HOST}:8080", method="POST", body=b"x")
    assert (response.status, response.header("location")) == (308, f"https://{HOST}/a%2Fb?c")
    gateway.apply(site, secret, manifests.policy(tls={"redirect": False}))
    assert gateway.request().status == 200


def paths_of(ingress):
    return ingress["spec"]["rules"][0]["http"]["paths"]


@pytest.mark.parametrize("in_own_ingress", [True, False])
def test_a_challenge_reaches_its_solver_and_nothing_else_opens(gateway, own, site, in_own_ingress):
    solver = manifests.service("solver", own(Echo("solver")))
    solver[0]["metadata"]["labels"] = {"acme.cert-manager.io/http01-solver": "true"}
    challenge = manifests.ingress("solver", paths={CHALLENGE: "solver"}, path_type="Exact")
    paths = paths_of(site[0])
    paths += paths_of(manifests.ingress(paths={f"{CHALLENGE}2": "web"}, path_type="Exact"))
    if not in_own_ingress:
        paths += paths_of(challenge)
    guard = manifests.policy(access=[{"require": "false"}])
    gateway.apply(site, solver, guard, [challenge] * in_own_ingress)
    assert gateway.request(CHALLENGE).header("x-backend") == "solver"
    for target in ("/", f"{CHALLENGE}2", f"{CHALLENGE}/a", f"{CHALLENGE}/../../../a"):
        assert gateway.request(target).status == 308
        with gateway.connect_tls() as client:
            assert client.request(target, HOST).status == 403


def connect_raw(gateway):
    return Wire(gateway.dial(gateway.https_port))


@pytest.mark.parametrize("has_special_hosts", [False, True])
def test_what_is_not_a_handshake_is_dropped_quietly(gateway, site, backend, has_special_hosts):
    gateway.apply(site, passed_through(backend) * has_special_hosts)
    odd_name = hello("abc.test").replace(b"abc", b"\xff\xfe\xfd")
    for data in (b"\x16\x03\x01\xff\xff" + bytes(99), odd_name, hello(HOST)[:60], b"\0" * 9, b""):
        with connect_raw(gateway) as client:
            client.send(data)
            client.socket.shutdown(socket.SHUT_WR)
            assert len(client.read_to_end()) < 10


def test_plain_http_on_the_tls_port_is_told_so(gateway, site):
    gateway.apply(site)
    with connect_raw(gateway) as client:
        response = client.request("/", HOST)
    assert response.status == 400
    assert b"HTTPS" in response.body


def test_a_connection_is_passed_through_by_its_name(gateway, own, site, secret, root_authority):
    leaf = root_authority.issue("raw.test")
    backend = own(Echo(tls=leaf.server_context()))
    gateway.apply(site, secret, passed_through(backend))
    assert presented(gateway, "RAW.test") == leaf.certificate
    with gateway.connect_tls("raw.test") as client:
        seen = client.request("/", "raw.test", method="PUT", body=b"a" * 3_000_000).echoed
    assert (len(seen.body), seen.header("x-real-ip")) == (3_000_000, None)
    with gateway.connect_tls() as client:
        assert client.request("/", HOST).status == 200
        assert client.request("/", "raw.test").status == 421
    assert gateway.request(host="raw.test").status == 308


def test_a_greeting_in_pieces_is_passed_through_unchanged(gateway, backend):
    gateway.apply(passed_through(backend))
    greeting = hello("raw.test")
    with connect_raw(gateway) as client:
        for at in range(0, len(greeting), 100):
            client.send(greeting[at : at + 100])
            gateway.request()  # lets the worker see this piece by itself
        client.socket.shutdown(socket.SHUT_WR)
        with backend.accept() as upstream:
            assert upstream.read_to_end() == greeting
            upstream.send(b"late")
        assert client.read_to_end() == b"late"


def test_passthrough_needs_the_platforms_leave(gateway, backend):
    gateway.apply(passed_through(backend, allowed=False))
    with gateway.connect_tls("raw.test") as client:
        assert client.request("/", "raw.test").status == 503
    assert not backend.has_caller


def test_a_host_can_have_its_own_versions_and_ciphers(gateway, site, secret):
    other = manifests.ingress("other", "other.test")
    cipher = "ECDHE-ECDSA-AES128-SHA"
    gateway.apply(site, secret, other, manifests.policy(tls={"ciphers": cipher}))
    assert f"Cipher is {cipher}" in s_client(gateway, "-tls1_2", "-cipher", "ALL")
    gateway.apply(site, secret, other, manifests.policy(tls={"versions": ["TLSv1.3"]}))
    assert "alert protocol version" in s_client(gateway, "-tls1_2")
    assert "HTTP/1.1 200" in s_client(gateway, "-tls1_3")
    assert "New, TLSv1.2" in s_client(gateway, "-tls1_2", "-servername", "other.test")


def test_a_client_that_has_finished_sending_gets_its_answer(gateway, site, secret):
    gateway.apply(site, secret)
    with gateway.connect_tls() as client:
        client.send(head("GET / HTTP/1.1", HOST_LINE))
        socket.socket.shutdown(client.socket, socket.SHUT_WR)
        assert client.read_message().status == 200


def test_a_damaged_record_ends_only_its_connection(gateway, site, secret):
    gateway.apply(site, secret)
    with gateway.connect_tls() as client, gateway.connect_tls() as other:
        socket.socket.send(client.socket, b"\x17\x03\x03\x00\x20" + bytes(32))
        with pytest.raises(ssl.SSLError, match="BAD_RECORD_MAC"):
            client.read(1)
        assert other.request("/", HOST).status == 200

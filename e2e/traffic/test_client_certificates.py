"""Client certificates, which the request's host demands whatever the handshake named."""

import datetime
import ssl
from urllib.parse import unquote

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes

from e2e.harness import credentials, manifests
from e2e.harness.manifests import HOST
from e2e.harness.processes import wait_until
from e2e.traffic.parts import Http2Client, curl

OPEN_HOST = "open.example.com"
REFUSED = (ssl.SSLError, ConnectionError)


@pytest.fixture(scope="module")
def staff():
    return credentials.authority("Staff")


@pytest.fixture
def demand(gateway, echo, root_authority, staff):
    def apply(*more, crl=b"", **settings):
        check = {"caSecretRef": {"name": "ca", "key": "ca.crt"}, **settings}
        if crl:
            check["crlSecretRef"] = {"name": "ca", "key": "ca.crl"}
        told = {"X-Name": "{{ client.cert.commonName }}", "X-Pem": "{{ client.cert.escapedPem }}"}
        gateway.apply(
            manifests.ingress(tls="tls"),
            manifests.ingress("open", OPEN_HOST, tls="tls"),
            manifests.tls_secret("tls", root_authority.issue(HOST, OPEN_HOST)),
            manifests.service("web", echo),
            manifests.secret("ca", {"ca.crt": staff.pem, "ca.crl": crl}),
            manifests.policy(tls={"clientCertificate": check}, access=[{"headers": {"set": told}}]),
            more,
        )

    return apply


@pytest.fixture
def ask(gateway, root_authority):
    def request(identity, name=HOST, host=HOST, **options):
        with gateway.connect_tls(name, root_authority.client_context(identity)) as client:
            return client.request("/", host, **options)

    return request


def revocation_list(authority, *revoked):
    now, day = datetime.datetime.now(datetime.UTC), datetime.timedelta(1)
    serials = [*(each.certificate.serial_number for each in revoked), *range(1, 4000)]
    entries = [x509.RevokedCertificateBuilder(serial, now - day).build() for serial in serials]
    builder = x509.CertificateRevocationListBuilder(
        authority.certificate.subject, now - day, now + day, [], entries
    )
    return builder.sign(authority.key, hashes.SHA256()).public_bytes(credentials.PEM)


def test_a_good_certificate_passes_and_is_described(gateway, demand, ask, staff, tmp_path):
    demand()
    alice = staff.issue("alice")
    seen = ask(alice, headers={"X-Name": "root"}).echoed
    assert (seen.header("x-name"), unquote(seen.header("x-pem"))) == ("alice", alice.pem.decode())
    certificate, key = alice.save(tmp_path, "alice")
    assert b'"alice"' in curl(gateway, "h2", "--cert", certificate, "--key", key)


def test_no_other_certificate_passes(demand, ask, echo, staff, root_authority):
    demand()
    assert ask(None).status == 403
    for identity in (root_authority.issue("alice"), staff.issue("alice", days=-1)):
        with pytest.raises(REFUSED):
            ask(identity)
    assert not echo.requests


def test_another_name_in_the_handshake_is_no_way_round(gateway, demand, ask, echo, root_authority):
    theirs = {"clientCertificate": {"caSecretRef": {"name": "theirs", "key": "ca.crt"}}}
    demand(
        manifests.policy("open", "open", tls=theirs),
        manifests.secret("theirs", {"ca.crt": root_authority.pem}),
    )
    assert ask(root_authority.issue("mallory"), name=OPEN_HOST).status == 421
    for name in (None, "unknown.test"):
        with gateway.connect_tls(name) as client:
            assert client.request("/", HOST).status == 421
    assert not echo.requests


@pytest.mark.parametrize("version", [ssl.TLSVersion.TLSv1_2, ssl.TLSVersion.TLSv1_3])
def test_a_resumed_session_proves_only_what_it_first_did(gateway, demand, staff, version):
    demand(verifyDepth=0)
    context = credentials.trusting_context()
    context.maximum_version = version
    staff.issue("alice").present_in(context)

    def visit(name, session=None):
        with gateway.connect_tls(name, context, session=session) as client:
            response = client.request("/", name)
            return (
                response.echoed.header("x-name"),
                client.socket.session_reused,
                client.socket.session,
            )

    assert visit(HOST, visit(HOST)[2])[:2] == ("alice", True)
    assert visit(HOST, visit(OPEN_HOST)[2])[:2] == ("alice", False)


def test_an_optional_certificate_cannot_be_faked(demand, ask):
    demand(optional=True)
    assert ask(None, headers={"X-Name": "root"}).echoed.header("x-name") is None


def test_the_refusal_can_be_a_redirect(demand, ask):
    demand(denyLocation="https://help.example.com/")
    response = ask(None)
    assert (response.status, response.header("location")) == (302, "https://help.example.com/")


@pytest.mark.parametrize(("depth", "status"), [(0, 403), (1, 200)])
def test_the_chain_can_be_limited(gateway, demand, staff, depth, status):
    demand(verifyDepth=depth)
    middle = credentials.authority("Middle", staff)
    context = middle.issue("alice").present_in(credentials.trusting_context())
    context.load_verify_locations(cadata=middle.pem.decode())  # completes the chain that it sends
    with gateway.connect_tls(context=context) as client:
        assert client.request("/", HOST).status == status


def test_a_revocation_reaches_open_connections(gateway, demand, ask, own, staff, root_authority):
    alice, bob = staff.issue("alice"), staff.issue("bob")
    demand(crl=revocation_list(staff))
    client = own(gateway.connect_tls(context=root_authority.client_context(bob)))
    assert client.request("/", HOST).status == 200
    demand(crl=revocation_list(staff, bob))
    with pytest.raises(REFUSED):
        client.request("/", HOST)
    with pytest.raises(REFUSED):
        ask(bob)
    assert ask(alice).status == 200


def test_a_new_demand_lets_requests_finish_and_spares_other_hosts(gateway, demand, echo, own):
    held = []
    echo.answer = lambda wire, request: (
        held.append(wire) if request.target == "/held" else wire.respond()
    )
    gateway.apply(manifests.ingress(), manifests.service("web", echo))
    other, client = own(gateway.connect_tls(OPEN_HOST)), Http2Client(own(gateway.connect_tls()))
    client.wire.send(client.request(1, path="/held"))
    (upstream,) = wait_until(lambda: held)
    demand()
    client.read_until(lambda: client.goaways)
    upstream.respond(body=b"done")
    client.read_until(lambda: client.streams[1].has_ended)
    assert client.streams[1].body == b"done"
    assert other.request("/", OPEN_HOST).status == 200

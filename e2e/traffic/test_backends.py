"""Finding backends, and speaking TLS to them."""

import socket
import ssl
from types import SimpleNamespace

import pytest

from e2e.harness import credentials, manifests
from e2e.harness.backends import Echo
from e2e.harness.processes import free_port, wait_until
from e2e.harness.wire import Wire, head
from e2e.traffic.parts import HOST_LINE, app, relayed

NAME = "web.demo.svc"
OUR_CA = {"caSecretRef": {"name": "ca", "key": "ca.crt"}}


def answerers(gateway, count=6, target="/"):
    return {gateway.request(target).header("x-backend") for _ in range(count)}


def test_a_terminating_endpoint_serves_only_while_nothing_is_ready(gateway, own):
    old, new = own(Echo("old")), own(Echo("new"))
    ending = manifests.endpoint_slice("web", old, ready=False, serving=True, terminating=True)
    gateway.apply(app(), ending)
    assert answerers(gateway) == {"old"}

    held = []
    old.answer = lambda wire, _: held.append(wire)
    download = own(gateway.connect())
    download.send(head("GET / HTTP/1.1", HOST_LINE))
    (upstream,) = wait_until(lambda: held)
    upstream.send(head("HTTP/1.1 200 OK", "Content-Length: 4"), b"ab")
    gateway.apply(app(new), ending)
    assert answerers(gateway) == {"new"}
    gateway.apply(app(new))
    upstream.send(b"cd")
    assert download.read_message().body == b"abcd"


def test_a_dead_endpoint_that_is_still_listed_fails_no_request(gateway, echo):
    gateway.apply(app(echo, SimpleNamespace(host="127.0.0.1", port=free_port())))
    for _ in range(10):
        assert gateway.request(method="POST", body=bytes(200_000)).echoed.body == bytes(200_000)


def test_a_port_is_found_by_its_name_and_a_slice_by_its_label(gateway, own):
    web, other = own(Echo("web")), own(Echo("other"))
    ingress, (service,) = app()
    service["spec"]["ports"] = [
        {"name": "metrics", "port": 9090},
        {"name": "http", "port": 80, "targetPort": "ui"},
    ]
    imported = manifests.endpoint_slice("web", web, name="imported-x7")
    imported["ports"].insert(0, {"name": "metrics", "port": other.port})
    gateway.apply(ingress, service, imported, manifests.endpoint_slice("web-admin", other))
    assert answerers(gateway) == {"web"}


def test_an_external_name_is_followed_and_holds_nothing_else_up(gateway, own, echo, name_server):
    first = own(Echo("first"))
    own(Echo("second", "127.0.0.2", first.port))
    name_server.addresses["silent.example.com"] = None
    gateway.apply(
        app(echo),
        manifests.ingress("ext", paths={"/ext": "ext", "/silent": "silent"}, port=first.port),
        manifests.external_service("ext", "ext.example.com"),
        manifests.external_service("silent", "silent.example.com"),
    )
    own(gateway.connect()).send(head("GET /silent HTTP/1.1", HOST_LINE))
    wait_until(lambda: "silent.example.com" in name_server.asked)
    assert gateway.request("/ext").status == 503
    for address, name in (("127.0.0.1", "first"), ("127.0.0.2", "second")):
        assert answerers(gateway) == {"web"}
        name_server.addresses["ext.example.com"] = [address]
        wait_until(lambda name=name: answerers(gateway, 1, "/ext") == {name})


@pytest.mark.parametrize("host", ["127.0.0.1", "::1"])
def test_a_name_in_both_families_is_reached_in_either(gateway, own, name_server, host):
    name_server.addresses["dual.example.com"] = ["::1", "127.0.0.1"]
    port = own(Echo(host=host)).port
    gateway.apply(
        manifests.ingress(port=port),
        manifests.external_service("web", "dual.example.com"),
        relayed(retries={"attempts": 1}),
    )
    assert answerers(gateway) == {"web"}


def test_ipv6_on_both_sides(run_gateway, own):
    port = free_port()
    gateway = run_gateway(app(own(Echo(host="::1"))), arguments=["--http", f"[::1]:{port}"])
    with Wire(socket.create_connection(("::1", port))) as client:
        assert client.request("/", manifests.HOST).echoed.header("x-real-ip") == "::1"
    assert gateway.logged("[::1]:")["status"] == 200


@pytest.mark.parametrize(
    ("name", "days", "tls", "status"),
    [
        (NAME, 1, None, 502),
        (NAME, 1, OUR_CA, 200),
        (NAME, -1, OUR_CA, 502),
        ("other.test", 1, OUR_CA, 502),
        ("other.test", 1, {**OUR_CA, "serverName": "other.test"}, 200),
        ("other.test", -1, {"insecureSkipVerify": True}, 200),
    ],
)
def test_a_backends_certificate_is_verified(gateway, own, root_authority, name, days, tls, status):
    backend = own(Echo(tls=root_authority.issue(name, days=days).server_context()))
    authority = manifests.secret("ca", {"ca.crt": root_authority.pem})
    gateway.apply(app(backend, app_protocol="https"), authority, relayed(tls=tls))
    assert gateway.request().status == status
    assert len(backend.requests) == (status == 200)


@pytest.mark.parametrize(("depth", "status"), [(0, 502), (1, 200)])
def test_a_backends_chain_can_be_limited(gateway, own, root_authority, depth, status):
    middle = credentials.authority("Middle", root_authority)
    context = middle.issue(NAME).server_context()
    context.load_verify_locations(cadata=middle.pem.decode())  # completes the chain that it sends
    authority = manifests.secret("ca", {"ca.crt": root_authority.pem})
    policy = relayed(tls={**OUR_CA, "verifyDepth": depth})
    gateway.apply(app(own(Echo(tls=context))), authority, policy)
    assert gateway.request().status == status


@pytest.mark.parametrize("sends_name", [True, False])
def test_the_handshake_with_a_backend_follows_the_policy(gateway, own, root_authority, sends_name):
    names, agreed = [], []
    context = root_authority.issue(NAME).server_context()
    context.verify_mode = ssl.CERT_REQUIRED
    context.load_verify_locations(cadata=root_authority.pem.decode())
    context.sni_callback = lambda _, name, __: names.append(name)

    def answer(wire, _):
        agreed.extend([*wire.socket.cipher()[:2], wire.socket.getpeercert()["subjectAltName"]])
        wire.respond()

    cipher = "ECDHE-ECDSA-CHACHA20-POLY1305"
    tls = {"versions": ["TLSv1.2"], "ciphers": cipher, "clientSecretRef": {"name": "identity"}}
    gateway.apply(
        app(own(Echo(tls=context, answer=answer))),
        manifests.tls_secret("identity", root_authority, root_authority.issue("proxy.test")),
        relayed(tls={**tls, "insecureSkipVerify": True, "sendServerName": sends_name}),
    )
    assert gateway.request().status == 200
    assert names == [NAME if sends_name else None]
    assert agreed == [cipher, "TLSv1.2", (("DNS", "proxy.test"),)]


def test_a_tls_backends_early_refusal_of_an_upload_arrives(gateway, own, root_authority, backend):
    gateway.apply(app(backend), relayed(tls={"insecureSkipVerify": True}))
    client = own(gateway.connect())
    client.send(head("PUT / HTTP/1.1", HOST_LINE, "Content-Length: 8000000"), bytes(100_000))
    context = root_authority.issue(NAME).server_context()
    with Wire(context.wrap_socket(backend.accept().socket, server_side=True)) as upstream:
        upstream.read_head()
        upstream.respond(413, "Connection: close")
    client.send(bytes(7_900_000))
    assert client.read_message().status == 413


def test_a_mirror_gets_whole_copies_and_its_silence_costs_nothing(gateway, own, echo):
    copy = own(Echo(answer=lambda *_: None))
    mirror = {"service": {"name": "copy", "port": 80}}
    gateway.apply(app(echo), manifests.service("copy", copy), relayed(mirror=mirror))
    bodies = [b"small", bytes(500_000), bytes(3_000_000), b"last"]
    for body in bodies:
        assert gateway.request("/a?b", method="POST", body=body).echoed.body == body
    wait_until(lambda: len(copy.requests) == 3)
    assert {(each.target, len(each.body)) for each in copy.requests} == {
        ("/a?b", size) for size in (5, 500_000, 4)
    }


@pytest.mark.parametrize("protocol", ["http1", "http2"])
def test_a_backend_that_closes_at_once_gives_502_at_once(gateway, own, root_authority, protocol):
    demanding = root_authority.issue(NAME).server_context()
    demanding.verify_mode = ssl.CERT_REQUIRED
    rude = own(Echo())
    rude._serve = socket.socket.close
    for backend, tls in ((rude, None), (own(Echo(tls=demanding)), {"insecureSkipVerify": True})):
        gateway.apply(app(backend), relayed(protocol=protocol, tls=tls))
        assert {gateway.request().status for _ in range(40)} == {502}

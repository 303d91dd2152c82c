"""TLS towards clients and towards backends."""

import ssl
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace
from urllib.parse import unquote

import grpc
import pytest

from e2e.harness import manifests
from e2e.harness.credentials import authority, trusting_context
from e2e.nginx.site import shows

SMALL, LARGE = "ECDHE-ECDSA-AES128-GCM-SHA256", "ECDHE-ECDSA-AES256-GCM-SHA384"
MUTUAL = {"auth-tls-secret": "ca"}


@pytest.fixture
def presenting(tmp_path):
    def context_for(leaf, *intermediates):
        chain, key = leaf.save(tmp_path, "presented")
        chain.write_bytes(b"".join(each.pem for each in (leaf, *intermediates)))
        context = trusting_context()
        context.load_cert_chain(chain, key)
        return context

    return context_for


@pytest.fixture
def ca(site, root_authority):
    return site.secret("ca", {"ca.crt": root_authority.pem})


def outcome(site, context=None, target="/"):
    try:
        return site.get_tls(target, context=context).status
    except OSError:
        return "failed handshake"


@shows("auth-tls-secret", "auth-tls-pass-certificate-to-upstream")
def test_client_certificates(site, ca, root_authority, presenting):
    ann = root_authority.issue("ann")
    forged = {"ssl-client-cert": "forged", "ssl-client-subject-dn": "CN=admin"}
    names = [f"ssl-client-{name}" for name in ("verify", "subject-dn", "issuer-dn", "cert")]
    site.serve({"auth-tls-secret": f"{site.namespace}/ca"}, ca)
    assert outcome(site) == site.who() == 400
    assert outcome(site, presenting(authority("Other").issue("ann"))) == "failed handshake"
    seen = site.get_tls("/", forged, context=presenting(ann)).echoed
    assert list(map(seen.header, names)) == ["SUCCESS", "CN=ann", "CN=Test root", None]
    site.serve(MUTUAL | {"auth-tls-pass-certificate-to-upstream": "true"}, ca)
    seen = site.get_tls("/", forged, context=presenting(ann)).echoed
    assert unquote(seen.header("ssl-client-cert")).encode() == ann.pem


@shows("auth-tls-verify-client")
@pytest.mark.parametrize("mode", ["optional", "off"])
def test_clients_with_no_certificate(site, ca, mode):
    site.serve(MUTUAL | {"auth-tls-verify-client": mode}, ca)
    seen = site.get_tls("/", {"ssl-client-subject-dn": "CN=admin"}).echoed
    assert (seen.header("ssl-client-verify"), seen.header("ssl-client-subject-dn")) == (
        "NONE",
        None,
    )


@shows("auth-tls-verify-depth")
def test_client_chain_depth(site, ca, root_authority, presenting):
    first = authority("First", root_authority)
    second = authority("Second", first)
    context = presenting(second.issue("ann"), second, first)
    site.serve(MUTUAL, ca)
    assert outcome(site, presenting(first.issue("bob"), first)) == 200
    assert outcome(site, context) != 200
    site.serve(MUTUAL | {"auth-tls-verify-depth": "2"}, ca)
    assert outcome(site, context) == 200


@shows("auth-tls-error-page")
def test_error_page(site, ca):
    site.serve(MUTUAL | {"auth-tls-error-page": "https://help.example/certificate"}, ca)
    response = site.get_tls()
    assert (response.status, response.header("location")) == (
        302,
        "https://help.example/certificate",
    )


@shows("auth-tls-match-cn")
def test_the_subject_is_checked_on_the_whole_host(site, ca, root_authority, presenting):
    neighbour = site.ingress({}, {"/other": "web"}, name="other")
    site.serve(MUTUAL | {"auth-tls-match-cn": "CN=(ann|bob)$"}, ca, neighbour)
    for name, status in (("ann", 200), ("eve", 403)):
        context = presenting(root_authority.issue(name))
        assert outcome(site, context) == outcome(site, context, "/other") == status


@pytest.mark.parametrize("secret", ["absent", "other/ca", "not a name"])
def test_an_unusable_authority_closes_the_whole_host(site, secret):
    site.serve({"auth-tls-secret": secret}, site.ingress({}, {"/other": "web"}, name="other"))
    assert outcome(site) == outcome(site, target="/other") == 503


@shows("ssl-passthrough")
def test_passthrough_needs_the_platforms_leave(site, root_authority):
    certificate = root_authority.issue(site.host)
    options = {"endpoints": [site.backend("tls", tls=certificate.server_context())]}
    annotations = {"ssl-passthrough": "true", "backend-protocol": "HTTPS"}
    leave = manifests.platform_policy(tls={"allowPassthrough": True})
    for objects, is_passed in (([leave], True), ([], False)):
        site.serve(annotations, *objects, **options)
        with site.connect_tls() as wire:
            assert (wire.socket.getpeercert(True) == certificate.der) is is_passed
            assert wire.request("/", site.host).header("x-backend") == "tls"


@shows("ssl-ciphers", "ssl-prefer-server-ciphers")
def test_ciphers(site):
    def agreed(annotations):
        site.serve(annotations)
        context = trusting_context()
        context.maximum_version = ssl.TLSVersion.TLSv1_2
        context.set_ciphers(f"{SMALL}:{LARGE}")
        with site.connect_tls(context) as wire:
            assert wire.request("/", site.host).status == 200
            return wire.socket.cipher()[0]

    ours = {"ssl-ciphers": f"{LARGE}:{SMALL}"}
    assert [agreed({}), agreed(ours)] == [SMALL, LARGE]
    assert agreed(ours | {"ssl-prefer-server-ciphers": "false"}) == SMALL


@pytest.fixture
def secure(site, root_authority):
    """A TLS backend that says what its handshake came to."""

    def serve(annotations, context=None, identity=None):
        def answer(wire, _):
            sock = wire.socket
            client = (sock.getpeercert() or {}).get("subject", [[["", "nobody"]]])[0][0][1]
            facts = (getattr(sock, "asked_for", None), sock.version(), sock.cipher()[0], client)
            wire.respond(200, body=" ".join(map(str, facts)).encode())

        context = context or root_authority.issue("inner.example").server_context()
        context.sni_callback = lambda sock, name, _: setattr(sock, "asked_for", name)
        data = {"ca.crt": root_authority.pem}
        data |= {"tls.crt": identity.pem, "tls.key": identity.key_pem} if identity else {}
        annotations = {"backend-protocol": "HTTPS", "proxy-ssl-secret": "inner"} | annotations
        endpoints = [site.backend("tls", tls=context, answer=answer)]
        site.serve(annotations, site.secret("inner", data), endpoints=endpoints)
        response = site.get()
        facts = dict(
            zip(
                ("name", "version", "cipher", "client"),
                response.body.decode().split(),
                strict=False,
            )
        )
        return SimpleNamespace(status=response.status, **facts)

    return serve


@shows("backend-protocol")
def test_backend_protocols(site, root_authority):
    endpoints = [site.backend("tls", tls=root_authority.issue("any").server_context())]
    site.serve({"backend-protocol": "https"}, endpoints=endpoints)
    assert site.who() == "tls"
    site.serve({"backend-protocol": "AUTO_HTTP"}, endpoints=endpoints)
    assert [site.get_tls().status, site.get().status] == [200, 502]
    site.serve({"backend-protocol": "FCGI"})
    assert site.who() == 503


@pytest.mark.parametrize("protocol", ["GRPC", "GRPCS"])
def test_grpc(site, root_authority, own, protocol):
    server = grpc.server(own(ThreadPoolExecutor(1)))
    handlers = {"Shout": grpc.unary_unary_rpc_method_handler(lambda text, _: text.upper())}
    server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler("t.T", handlers)])
    if protocol == "GRPC":
        port = server.add_insecure_port("127.0.0.1:0")
    else:
        leaf = root_authority.issue("any")
        keys = grpc.ssl_server_credentials([(leaf.key_pem, leaf.pem)])
        port = server.add_secure_port("127.0.0.1:0", keys)
    server.start()
    try:
        endpoint = SimpleNamespace(host="127.0.0.1", port=port)
        site.serve({"backend-protocol": protocol}, endpoints=[endpoint])
        options = [("grpc.default_authority", site.host), ("grpc.enable_http_proxy", 0)]
        with grpc.insecure_channel(f"127.0.0.1:{site.gateway.http_port}", options) as channel:
            assert channel.unary_unary("/t.T/Shout")(b"hello", timeout=15) == b"HELLO"
    finally:
        server.stop(None).wait()


@shows("proxy-ssl-secret")
def test_the_proxy_presents_a_certificate(secure, root_authority):
    context = root_authority.issue("inner.example").server_context()
    context.load_verify_locations(cadata=root_authority.pem.decode())
    context.verify_mode = ssl.CERT_REQUIRED
    assert secure({}, context, root_authority.issue("gateway")).client == "gateway"


VERIFIED = {"proxy-ssl-verify": "on", "proxy-ssl-name": "inner.example"}


@shows("proxy-ssl-verify", "proxy-ssl-name", "proxy-ssl-server-name")
def test_the_backends_certificate(secure):
    stranger = authority("Other").issue("inner.example").server_context
    assert secure(VERIFIED | {"proxy-ssl-server-name": "on"}).name == "inner.example"
    assert secure(VERIFIED | {"proxy-ssl-name": "wrong.example"}).status == 502
    assert secure(VERIFIED, stranger()).status == 502
    assert secure({"proxy-ssl-server-name": "off"}, stranger()).name == "None"


@shows("proxy-ssl-verify-depth")
def test_backend_chain_depth(secure, root_authority, tmp_path):
    first = authority("First", root_authority)
    second = authority("Second", first)
    chain, key = second.issue("inner.example").save(tmp_path, "leaf")
    chain.write_bytes(chain.read_bytes() + second.pem + first.pem)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(chain, key)
    assert secure(VERIFIED, context).status == 502
    assert secure(VERIFIED | {"proxy-ssl-verify-depth": "2"}, context).status == 200


@shows("proxy-ssl-protocols", "proxy-ssl-ciphers")
def test_backend_handshake(secure):
    assert secure({"proxy-ssl-protocols": "TLSv1.3"}).version == "TLSv1.3"
    for cipher in (SMALL, LARGE):
        agreed = secure({"proxy-ssl-protocols": "TLSv1.1 TLSv1.2", "proxy-ssl-ciphers": cipher})
        assert (agreed.version, agreed.cipher) == ("TLSv1.2", cipher)

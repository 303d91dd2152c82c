"""TLS towards clients and towards backends."""

from typing import Any

from msgspec.structs import replace

from phasegate_core.snapshot import ANY_HOST
from phasegate_operator.render.nginx import variables
from phasegate_operator.render.nginx.draft import WHOLE, Draft, Scope
from phasegate_operator.render.routes import Looseness

_VERSIONS = ("TLSv1.2", "TLSv1.3")
_HOST = Scope(host_wide="certificate")
_ABOUT_THE_CLIENT = {
    "ssl-client-verify": variables.template("$ssl_client_verify"),
    "ssl-client-subject-dn": "{{ client.cert.subject }}",
    "ssl-client-issuer-dn": "{{ client.cert.issuer }}",
}


def translate(draft: Draft) -> None:
    if draft.settings.nginx.compat:
        _cover_every_host(draft)
    draft.set("ssl-passthrough", "tls.passthrough", draft["ssl-passthrough"] or None)
    draft.set("ssl-ciphers", "tls.ciphers", draft["ssl-ciphers"])
    draft.set("ssl-ciphers", "tls.versions", _versions(draft.configured.get("ssl-protocols")))
    if not draft["ssl-prefer-server-ciphers"]:
        draft.set("ssl-prefer-server-ciphers", "tls.preferServerCiphers", False)
    _client_certificate(draft)
    _backend(draft)


def _cover_every_host(draft: Draft) -> None:
    """Any `tls` entry makes all of its Ingress's hosts speak TLS."""
    hosts = draft.routes.hosts
    if offer := next((offer for host in hosts.values() for offer in host.tls), None):
        for name, host in hosts.items():
            if not host.tls and name != ANY_HOST:
                hosts[name] = replace(host, tls=(replace(offer, looseness=Looseness.UNNAMED),))


def _versions(listed: list[str] | None) -> list[str] | None:
    """None for no restriction. Where only older versions are listed, the oldest that is spoken."""
    if not listed or set(_VERSIONS) <= set(listed):
        return None
    return [each for each in _VERSIONS if each in listed] or [_VERSIONS[0]]


def _client_certificate(draft: Draft) -> None:
    name = "auth-tls-secret"
    if not (secret := draft.local_name(name)):
        return
    mode = draft["auth-tls-verify-client"]
    headers: dict[str, Any]
    if draft["auth-tls-pass-certificate-to-upstream"]:
        headers = {"set": _ABOUT_THE_CLIENT | {"ssl-client-cert": "{{ client.cert.escapedPem }}"}}
    else:
        headers = {"set": dict(_ABOUT_THE_CLIENT), "remove": ["ssl-client-cert"]}
    if pattern := draft["auth-tls-match-cn"]:
        matches = f"client.cert.subject.matchesPattern({variables.quoted(pattern)})"
        draft.step("auth-tls-match-cn", "access.certificate", {"require": matches}, _HOST)
    draft.step(name, "access.certificate", {"headers": headers}, _HOST)
    check = {
        "caSecretRef": {"name": secret, "key": "ca.crt"},
        "optional": mode != "on",
        "verifyDepth": draft["auth-tls-verify-depth"],
    }
    if "ca.crl" in (draft.data_of("Secret", secret) or ()):
        check["crlSecretRef"] = {"name": secret, "key": "ca.crl"}
    page = draft["auth-tls-error-page"]
    check |= {"denyLocation": page} if page else {"denyStatus": 400}
    if mode == "optional_no_ca":
        draft.differs("auth-tls-verify-client", "a certificate of an unknown authority is refused")
    if mode != "off":
        draft.set(name, "tls.clientCertificate", check, _HOST)


def _backend(draft: Draft) -> None:
    name = "backend-protocol"
    protocol = draft[name]
    if protocol == "FCGI":
        draft.close(name, "FastCGI is not supported; put an HTTP server in the pod")
    elif protocol:
        draft.set(name, "content.proxy.protocol", "http2" if "GRPC" in protocol else "http1")
    if protocol in ("HTTPS", "GRPCS", "AUTO_HTTP"):
        scope = Scope(when="request.scheme == 'https'") if protocol == "AUTO_HTTP" else WHOLE
        draft.set("proxy-ssl-secret", "content.proxy.tls", _backend_tls(draft), scope)


def _backend_tls(draft: Draft) -> dict[str, Any]:
    tls: dict[str, Any] = {"serverName": draft["proxy-ssl-name"]}
    verify = False
    if secret := draft.local_name("proxy-ssl-secret"):
        verify = draft["proxy-ssl-verify"]
        data = draft.data_of("Secret", secret)
        if data is None or "tls.crt" in data:
            tls["clientSecretRef"] = {"name": secret}
        if verify:
            tls["caSecretRef"] = {"name": secret, "key": "ca.crt"}
            tls["verifyDepth"] = draft["proxy-ssl-verify-depth"]
        tls["versions"] = _versions(draft["proxy-ssl-protocols"])
        tls["ciphers"] = draft["proxy-ssl-ciphers"]
    if draft["proxy-ssl-server-name"] is False:
        if verify:
            draft.differs("proxy-ssl-server-name", "a name that is verified is always sent")
        else:
            tls["sendServerName"] = False
    tls["insecureSkipVerify"] = not verify
    return {field: value for field, value in tls.items() if value is not None}

"""The answers that a route gives before any of its steps runs."""

from phasegate_core.paths import Path
from phasegate_proxy import fields
from phasegate_proxy.forwarded import Peer
from phasegate_proxy.request import Reply, Request, refusal
from phasegate_proxy.router import Route, Router
from phasegate_proxy.steps.redirect import redirect_by

_MISDIRECTED = refusal(421, "connect with this host's name as the TLS server name")


def leads_elsewhere(router: Router, name: str, path: Path, route: Route) -> bool:
    """Whether a backend could read the path as one that this route's guards do not cover."""
    others = {router.find(name, reading) for reading in path.other_readings} - {route}
    return any(
        path.hides_dots
        or other.closed
        or other.pipeline.guards - route.pipeline.guards
        or (other.host.client_authority and other.host is not route.host)
        for other in others
    )


def check_conditions(route: Route, request: Request, peer: Peer, host: bytes) -> Reply | None:
    """For a route that `has_conditions`."""
    if route.location.https_redirect and request.scheme != "https":
        if route.location.https_redirection:
            return redirect_by(route.location.https_redirection, request)
        name = host.partition(b"]")[0] + b"]" if b"]" in host else host.partition(b":")[0]
        location = b"https://%b%b%b" % (name, request.path.raw, request.query)
        return Reply(308, fields.line(b"Location", location))
    if route.closed or route.location.acme_challenge:
        request.failure = "the location is closed" if route.closed else None
        return route.closed
    if route.host.passthrough:
        return _MISDIRECTED
    # The host decides, not the handshake: a client may name one host in TLS and another here.
    if authority := route.host.client_authority:
        if peer.authority == authority:
            request.client_cert = peer.certificate
        elif peer.scheme == "https":
            return _MISDIRECTED
        if not (request.client_cert or authority.optional):
            elsewhere = authority.deny_location
            return refusal(
                authority.deny_status or (302 if elsewhere else 403),
                "a client certificate is required",
                fields.line(b"Location", elsewhere.encode()) if elsewhere else b"",
            )
    return redirect_by(route.location.redirect, request) if route.location.redirect else None

"""Ways to choose an endpoint. Each is given at least one to choose from."""

import random
from bisect import bisect
from collections.abc import Callable
from contextlib import suppress
from hashlib import blake2s
from math import ceil

from phasegate_core.expressions import EvaluationError, compile_expression
from phasegate_core.spec.fields import seconds
from phasegate_core.spec.upstream import Affinity, Balancing
from phasegate_core.templates import as_text
from phasegate_proxy.request import Request
from phasegate_proxy.upstream.backends import Endpoint, Members

Chooser = Callable[[Members, Request], Endpoint]


def round_robin(members: Members, request: Request) -> Endpoint:
    return next(members.rotation)


def least_request(members: Members, request: Request) -> Endpoint:
    """The less busy of two: nearly as good as the least busy of all, at a fixed cost."""
    first, second = next(members.rotation), random.choice(members.endpoints)
    if second is first:
        second = next(members.rotation)
    return second if second.in_flight < first.in_flight else first


def chooser(settings: Balancing) -> Chooser:
    if settings.method != "consistentHash":
        return least_request if settings.method == "leastRequest" else round_robin
    key = compile_expression(settings.key or "client.ip")

    def consistent_hash(members: Members, request: Request) -> Endpoint:
        with suppress(EvaluationError):
            place = int.from_bytes(blake2s(as_text(key(request)), digest_size=4).digest())
            points, owners = members.ring
            return owners[bisect(points, place) - 1]
        return round_robin(members, request)

    return consistent_hash


class StickyCookie:
    def __init__(self, settings: Affinity) -> None:
        self._name = settings.cookie
        self._always_secure = settings.secure or settings.same_site == "None"  # or browsers drop it
        self._attributes = f"; Path={settings.path}; HttpOnly"
        if settings.same_site != "Unset":
            self._attributes += f"; SameSite={settings.same_site}"
        if settings.domain:
            self._attributes += f"; Domain={settings.domain}"
        if settings.ttl:
            self._attributes += f"; Max-Age={ceil(seconds(settings.ttl))}"

    def endpoint(self, members: Members, request: Request) -> Endpoint | None:
        return members.by_cookie.get(request.cookie_map.get(self._name, ""))

    def header(self, endpoint: Endpoint, request: Request) -> bytes:
        """The line that ties the client to `endpoint`, unless it already is."""
        if request.cookie_map.get(self._name) == endpoint.cookie:
            return b""
        secure = "; Secure" if self._always_secure or request.scheme == "https" else ""
        return f"\r\nSet-Cookie: {self._name}={endpoint.cookie}{self._attributes}{secure}".encode()

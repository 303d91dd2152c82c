"""Ways to choose an endpoint. Each is given at least one to choose from."""

import random
import re
from bisect import bisect
from collections.abc import Callable
from email.utils import formatdate
from hashlib import blake2s
from math import ceil, exp
from operator import attrgetter
from time import monotonic, time

from phasegate_core.expressions import EvaluationError, compile_expression
from phasegate_core.spec.fields import seconds
from phasegate_core.spec.upstream import Affinity, Balancing
from phasegate_core.templates import as_text
from phasegate_proxy.request import Request
from phasegate_proxy.upstream.backends import Endpoint, Members

_LATENCY_MEMORY_SECONDS = 10.0
_LEAST_LATENCY = 0.001
_is_place = re.compile("[0-9a-f]{8}").fullmatch

Chooser = Callable[[Members, Request], Endpoint]


def round_robin(members: Members, request: Request) -> Endpoint:
    return next(members.rotation)


def _better_of_two(cost: Callable[[Endpoint], float]) -> Chooser:
    """Nearly as good as the best of all, at a fixed price."""

    def choose(members: Members, request: Request) -> Endpoint:
        first, second = next(members.rotation), random.choice(members.endpoints)
        if second is first:
            second = next(members.rotation)
        return second if cost(second) < cost(first) else first

    return choose


def _expected_wait(endpoint: Endpoint) -> float:
    """A slow spell fades from memory, so that the endpoint is tried again."""
    latency, measured = endpoint.latency
    faded = latency * exp((measured - monotonic()) / _LATENCY_MEMORY_SECONDS)
    return (faded + _LEAST_LATENCY) * (endpoint.in_flight + 1)


def note_latency(endpoint: Endpoint, request: Request) -> None:
    """A slower answer counts at once, and a faster one by degrees."""
    now = monotonic()
    (latency, measured), sample = endpoint.latency, now - request.started
    kept = exp((measured - now) / _LATENCY_MEMORY_SECONDS)
    endpoint.latency = max(sample, latency * kept + sample * (1 - kept)), now


least_request = _better_of_two(attrgetter("in_flight"))
ewma = _better_of_two(_expected_wait)
_CHOOSERS = {"roundRobin": round_robin, "leastRequest": least_request, "ewma": ewma}


def chooser(settings: Balancing) -> Chooser:
    if settings.method in _CHOOSERS:
        return _CHOOSERS[settings.method]
    key = compile_expression(settings.key or "client.ip")

    def consistent_hash(members: Members, request: Request) -> Endpoint:
        try:
            place = int.from_bytes(blake2s(as_text(key(request)), digest_size=4).digest())
        except EvaluationError:
            return round_robin(members, request)
        points, owners = members.ring
        index = bisect(points, place)
        subset: dict[Endpoint, None] = {}
        while len(subset) < min(settings.subset_size, len(members.endpoints)):
            index -= 1
            subset[owners[index % len(owners)]] = None
        return random.choice(list(subset))

    return consistent_hash


class StickyCookie:
    def __init__(self, settings: Affinity) -> None:
        self._name = settings.cookie
        self._settings = settings
        self._always_secure = settings.secure or settings.same_site == "None"  # or browsers drop it
        self._attributes = f"; Path={settings.path}; HttpOnly"
        if settings.same_site != "Unset":
            self._attributes += f"; SameSite={settings.same_site}"
        if settings.domain:
            self._attributes += f"; Domain={settings.domain}"
        if settings.ttl:
            self._attributes += f"; Max-Age={ceil(seconds(settings.ttl))}"

    def endpoint(self, members: Members, request: Request) -> Endpoint | None:
        """To rebalance, the cookie also holds a place on the ring, which a newcomer may take."""
        name, _, place = request.cookie_map.get(self._name, "").partition("-")
        endpoint = members.by_cookie.get(name)
        if endpoint and self._settings.rebalance and _is_place(place):
            points, owners = members.ring
            return owners[bisect(points, int(place, 16)) - 1]
        return endpoint

    def forbids_retry(self, members: Members, request: Request) -> bool:
        return not self._settings.failover and self.endpoint(members, request) is not None

    def header(self, endpoint: Endpoint, members: Members, request: Request) -> bytes:
        """The line that ties the client to `endpoint`, unless it already is."""
        if request.cookie_map.get(self._name, "").partition("-")[0] == endpoint.cookie:
            return b""
        value, attributes = endpoint.cookie, self._attributes
        if self._settings.rebalance:
            value += f"-{_place_of(endpoint, members):08x}"
        if life := self._settings.expires:
            attributes += f"; Expires={formatdate(time() + seconds(life), usegmt=True)}"
        secure = "; Secure" if self._always_secure or request.scheme == "https" else ""
        return f"\r\nSet-Cookie: {self._name}={value}{attributes}{secure}".encode()


def _place_of(endpoint: Endpoint, members: Members) -> int:
    """A random place on the stretches of the ring that are the endpoint's."""
    start, points = random.choice(endpoint.points), members.ring[0]
    following = bisect(points, start)
    return random.randrange(start, points[following] if following < len(points) else 1 << 32)

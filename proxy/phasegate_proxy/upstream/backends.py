"""Backends and their endpoints. Both are changed in place, so pools and health survive updates."""

import asyncio
import logging
import random
from array import array
from collections.abc import Iterable, Iterator
from functools import cached_property
from hashlib import shake_128
from itertools import cycle
from math import inf
from time import monotonic
from weakref import WeakValueDictionary

from msgspec.structs import replace

from phasegate_core import snapshot
from phasegate_core.networks import is_address
from phasegate_proxy.addresses import Address, spelled
from phasegate_proxy.deadlines import Watch
from phasegate_proxy.destinations import MIN_TTL, Destinations, ResolutionError
from phasegate_proxy.upstream.breaker import Breaker, BreakerSettings
from phasegate_proxy.upstream.http1_pool import Http1Pool
from phasegate_proxy.upstream.http2 import Http2Pool
from phasegate_proxy.upstream.openings import Openings
from phasegate_proxy.upstream.pool import Dial, Pool, Trust

logger = logging.getLogger(__name__)

_RING_POINTS = 128


class Endpoint:
    def __init__(self, host: str, port: int) -> None:
        self.address = (host, port)
        self.label = spelled(self.address)
        self.spare: str | None = None
        """Its name's address in the other IP family."""
        self.pools: dict[Dial, Pool] = {}
        self.in_flight = 0
        self.failures = 0
        self.latency = (0.0, 0.0)
        """Its recent time to answer, and when that was last measured. Only for `ewma`."""
        self.is_ejected = False

    @cached_property
    def points(self) -> "array[int]":
        """Its places on a hash ring, which are the same in every worker and pod."""
        return array("I", shake_128(self.label.encode()).digest(4 * _RING_POINTS))

    @cached_property
    def cookie(self) -> str:
        return shake_128(b"affinity " + self.label.encode()).hexdigest(8)


class Members:
    """The endpoints in use at one moment, arranged for each way of balancing."""

    def __init__(self, endpoints: list[Endpoint]) -> None:
        self.endpoints = endpoints
        start = random.randrange(len(endpoints) or 1)  # or frequent updates would favour the first
        self.rotation: Iterator[Endpoint] = cycle(endpoints[start:] + endpoints[:start])

    @cached_property
    def ring(self) -> tuple[list[int], list[Endpoint]]:
        owners = {point: endpoint for endpoint in self.endpoints for point in endpoint.points}
        points = sorted(owners)
        return points, [owners[point] for point in points]

    @cached_property
    def by_cookie(self) -> dict[str, Endpoint]:
        return {endpoint.cookie: endpoint for endpoint in self.endpoints}


class Backend:
    def __init__(self, key: str, owner: "Backends") -> None:
        self.key = key
        self.owner = owner
        self.members = Members([])
        self.breakers: dict[BreakerSettings, Breaker] = {}
        self.resolved_until = inf
        """When its names need looking up again. Infinite if it has only addresses."""
        self._entry = snapshot.Backend()
        self._endpoints: dict[Address, Endpoint] = {}
        self._lookup: asyncio.Task[None] | None = None
        self._problem = ""

    def update(self, entry: snapshot.Backend) -> None:
        if replace(entry, endpoints=()) != replace(self._entry, endpoints=()):
            self._use([])
        self._entry = entry
        if entry.restricted or not all(is_address(host) for host, _ in entry.endpoints):
            self._use([])
            self.resolved_until = 0.0
        else:
            self._use(entry.endpoints)
            self.resolved_until = inf

    def refresh(self) -> asyncio.Task[None]:
        """Look its names up, or join the lookup that is under way."""
        if self._lookup is None or self._lookup.done():
            self._lookup = asyncio.create_task(self._resolve())
        return self._lookup

    def refresh_in_background(self, now: float) -> bool:
        """Whether requests can use the last answer meanwhile: it has only just expired."""
        self.refresh()
        return bool(self.members.endpoints) and now < self.resolved_until + MIN_TTL

    def new_pool(self, endpoint: Endpoint, dial: Dial) -> Pool:
        entry, owner = self._entry, self.owner
        trust = dial.trust or (Trust() if entry.tls else None)
        if trust and not trust.server_name:
            trust = replace(trust, server_name=entry.server_name)
        pool: Pool
        if entry.http2 if dial.http2 is None else dial.http2:
            pool = Http2Pool(*endpoint.address, trust, owner.pools)
        else:
            pool = Http1Pool(*endpoint.address, trust, owner.pools, owner.openings, dial.wording)
        pool.spare = endpoint.spare
        endpoint.pools[dial] = pool
        return pool

    def eject(self, endpoint: Endpoint, seconds: float) -> None:
        def readmit() -> None:
            endpoint.is_ejected = False
            self._choose_members()

        if not endpoint.is_ejected:
            logger.warning(
                "%s: avoiding %s for %gs, as it fails", self.key, endpoint.label, seconds
            )
            endpoint.is_ejected = True
            self._choose_members()
            asyncio.get_running_loop().call_later(seconds, readmit)

    def _use(self, addresses: Iterable[Address]) -> None:
        before = self._endpoints
        self._endpoints = {a: before.get(a) or Endpoint(*a) for a in addresses}
        for address in before.keys() - self._endpoints.keys():
            for pool in before[address].pools.values():
                pool.retire()
        self._choose_members()

    def _choose_members(self) -> None:
        endpoints = list(self._endpoints.values())
        usable = [endpoint for endpoint in endpoints if not endpoint.is_ejected] or endpoints
        if usable != self.members.endpoints:
            self.members = Members(usable)

    async def _resolve(self) -> None:
        entry = self._entry
        addresses: dict[Address, str | None] = {}
        ttls = []
        problem = ""
        for name, port in entry.endpoints:
            try:
                hosts, ttl = await self.owner.destinations.resolve(
                    name, restricted=entry.restricted
                )
            except ResolutionError as error:
                hosts, ttl, problem = {}, MIN_TTL, str(error)
            addresses |= {(host, port): spare for host, spare in hosts.items()}
            ttls.append(ttl)
        if entry is not self._entry:
            return await self._resolve()
        if problem and problem != self._problem:
            logger.warning("%s: %s", self.key, problem)
        self._problem = problem
        self.resolved_until = monotonic() + min(ttls, default=inf)
        if addresses:  # otherwise the last answer outlives the outage
            self._use(addresses)
            for address, endpoint in self._endpoints.items():
                endpoint.spare = addresses[address]
                for pool in endpoint.pools.values():
                    pool.spare = endpoint.spare
        return None


class Backends:
    """Makes a backend at its first use. One with no entry lasts while a route refers to it."""

    def __init__(self, destinations: Destinations) -> None:
        self.destinations = destinations
        self.pools: Watch[Pool] = Watch()
        self.openings = Openings()
        self._entries: dict[str, snapshot.Backend] = {}
        self._live: dict[str, Backend] = {}
        self._absent: WeakValueDictionary[str, Backend] = WeakValueDictionary()

    def get(self, key: str) -> Backend:
        backend = self._live.get(key) or self._absent.get(key)
        if backend is None:
            backend = Backend(key, self)
            self._place(backend)
        return backend

    def apply(self, change: snapshot.Update) -> None:
        if change.own_addresses is not None:
            self.destinations.own_addresses = frozenset(change.own_addresses)
        for key, entry in change.backends.items():
            if entry:
                self._entries[key] = entry
            else:
                del self._entries[key]
            if backend := self._live.pop(key, None) or self._absent.pop(key, None):
                self._place(backend)

    def _place(self, backend: Backend) -> None:
        entry = self._entries.get(backend.key)
        backend.update(entry or snapshot.Backend())
        (self._live if entry else self._absent)[backend.key] = backend

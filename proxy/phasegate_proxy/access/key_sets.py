"""The keys that issuers publish (RFC 7517), fetched when a token needs them.

All requests share one fetch, and fetches keep a distance, so tokens with made-up key ids cannot
flood an issuer. While an issuer fails, its last keys stay in use and nobody waits for it.
"""

from __future__ import annotations

import asyncio
import logging
from collections.abc import Callable
from functools import lru_cache
from math import inf
from typing import TYPE_CHECKING, Protocol
from weakref import WeakSet

from msgspec import Struct, json

from phasegate_core.spec.urls import check_url
from phasegate_proxy.access.tls import trusting
from phasegate_proxy.outbound import Outbound, OutboundError

if TYPE_CHECKING:
    from phasegate_core.token_keys import TokenKey

logger = logging.getLogger(__name__)

REFRESH = 300.0
GRACE = 60.0
"""For so long after a refresh falls due, requests do not wait for it."""
OUTAGE = 86400.0
"""For so long after they were fetched, keys outlive their issuer."""
MIN_DISTANCE, MAX_DISTANCE = 1.0, 10.0
_KEPT_SETS = 1024
_ACCEPT = b"\r\nAccept: application/jwk-set+json, application/json"


class Publisher(Struct, frozen=True):
    namespace: str
    tenant: bool
    issuer: str
    url: str | None
    """None to find it by OpenID Connect discovery."""
    authorities: bytes | None


class _Discovery(Struct):
    issuer: str
    jwks_uri: str


class KeyUser(Protocol):
    def forget_tokens(self) -> None: ...


class KeySet:
    def __init__(self, publisher: Publisher, outbound: Outbound, now: Callable[[], float]) -> None:
        self.users: WeakSet[KeyUser] = WeakSet()
        self._publisher = publisher
        self._outbound = outbound
        self._now = now
        self._keys: list[TokenKey] = []
        self._document: bytes | None = None
        self._fetched = self._tried = -inf
        self._distance = MIN_DISTANCE
        self._is_failing = False
        self._fetch: asyncio.Task[None] | None = None

    def held(self, now: float) -> list[TokenKey] | None:
        """The keys, unless they are too old to use without asking first."""
        age = now - self._fetched
        if age >= (OUTAGE if self._is_failing else REFRESH + GRACE):
            return None
        if age >= REFRESH:
            self._start_fetch(now)
        return self._keys

    def recheck_at(self, now: float) -> float:
        """Until when a token that these keys verified may be taken on trust."""
        return max(self._fetched + REFRESH, now + self._distance)

    async def refreshed(self) -> list[TokenKey] | None:
        """The keys after a fetch, if one is allowed. None if there are none to be had."""
        if fetch := self._start_fetch(self._now()):
            await asyncio.shield(fetch)
        return self.held(self._now())

    def _start_fetch(self, now: float) -> asyncio.Task[None] | None:
        if self._fetch and not self._fetch.done():
            return self._fetch
        if self._tried <= now < self._tried + self._distance:
            return None
        if now - self._tried > 2 * MAX_DISTANCE:
            self._distance = MIN_DISTANCE
        else:
            self._distance = min(2 * self._distance, MAX_DISTANCE)
        self._fetch = asyncio.create_task(self._refresh())
        return self._fetch

    async def _refresh(self) -> None:
        from phasegate_proxy.access.jwks import read_key_set  # only a `jwt` step needs PyJWT

        publisher = self._publisher
        try:
            document = await self._get(publisher.url or await self._discover())
            if document != self._document:
                self._replace(read_key_set(document))
            self._document, self._fetched, self._is_failing = document, self._now(), False
        except (OutboundError, ValueError, RecursionError) as error:
            self._is_failing = True
            logger.warning("cannot get the keys of issuer %r: %s", publisher.issuer, error)
        finally:
            self._tried = self._now()

    def _replace(self, keys: list[TokenKey]) -> None:
        if not keys:
            logger.warning("issuer %r publishes no usable key", self._publisher.issuer)
        if keys != self._keys:
            self._keys, self._distance = keys, MIN_DISTANCE
            for user in self.users:
                user.forget_tokens()

    async def _discover(self) -> str:
        issuer = self._publisher.issuer
        url = f"{issuer.rstrip('/')}/.well-known/openid-configuration"
        document = await self._get(url)
        try:
            found = json.decode(document, type=_Discovery)
            check_url(found.jwks_uri)
        except ValueError as error:
            raise ValueError(f"{url} is not a usable OpenID configuration: {error}") from None
        if found.issuer != issuer:
            raise ValueError(f"it calls itself {found.issuer[:200]!r}; `issuer` must be the same")
        if issuer.startswith("https:") and not found.jwks_uri.startswith("https:"):
            raise ValueError("its jwks_uri is not https")
        return found.jwks_uri

    async def _get(self, url: str) -> bytes:
        publisher = self._publisher
        tls = trusting(publisher.authorities)
        answer = await self._outbound.fetch(
            "GET", url, tenant=publisher.tenant, headers=_ACCEPT, tls=tls
        )
        if answer.status != 200:
            raise ValueError(f"{url} answers {answer.status}")
        return answer.body.removeprefix(b"\xef\xbb\xbf")


class KeySets:
    """Sets belong to the worker and not to a step, so editing a policy in an outage is safe."""

    def __init__(self) -> None:
        self.get: Callable[..., KeySet] = lru_cache(maxsize=_KEPT_SETS)(KeySet)

"""Leadership, by a Lease. Expiry is judged on this process's clock, as client-go judges it."""

import asyncio
import contextlib
import logging
import time
from datetime import UTC, datetime
from http import HTTPStatus
from typing import Any

from phasegate_operator.kube.api import Api, ApiError
from phasegate_operator.render.interface import ObjectKey
from phasegate_operator.trouble import Trouble

logger = logging.getLogger(__name__)

DURATION_SECONDS = 15
_TRUSTED_SECONDS = 10
"""How long a renewal is acted on: well short of when another operator may take over."""
_RENEW_SECONDS = 2
_LOOK_SECONDS = 0.5
_TERM = "phasegate.dev/term"


class Lease:
    def __init__(self, api: Api, key: ObjectKey, identity: str) -> None:
        self.annotations: dict[str, str] = {}
        """Written with each renewal."""
        self._api = api
        self._key = key
        self._identity = identity
        self.term: int | None = None
        """Ours, until another holder is seen. It is higher than every earlier holder's."""
        self.term_changed = asyncio.Event()
        self._trusted_until = 0.0
        self._renewed = asyncio.Event()
        self._seen_version: str | None = None
        self._seen_at = 0.0
        self._first_look = True
        self._trouble = Trouble(f"read or renew the {key}")

    @property
    def held(self) -> bool:
        return self.term is not None and time.monotonic() < self._trusted_until

    async def wait_until_held(self) -> None:
        while not self.held:
            self._renewed.clear()
            await self._renewed.wait()

    async def run(self) -> None:
        while True:
            await asyncio.sleep(_RENEW_SECONDS if self.held else _LOOK_SECONDS)
            await self.contend()

    async def contend(self) -> None:
        try:
            await self._contend()
        except ApiError as error:
            if error.status != HTTPStatus.CONFLICT:
                self._trouble.report(error)
                # The holder could not renew during an outage either; it gets time to do so.
                self._seen_version = None
        else:
            self._trouble.clear()

    async def release(self) -> None:
        # Even with no term: the attempt that was cut short may have won the Lease.
        self.term = None
        with contextlib.suppress(ApiError):
            lease = await self._api.get(self._key)
            if lease and lease["spec"].get("holderIdentity") == self._identity:
                await self._api.save(self._key, lease, spec=lease["spec"] | {"holderIdentity": ""})

    async def _contend(self) -> None:
        started = time.monotonic()
        lease = await self._api.get(self._key)
        metadata: dict[str, Any] = lease["metadata"] if lease else {}
        spec: dict[str, Any] = lease.get("spec", {}) if lease else {}
        annotations = metadata.get("annotations", {})
        term = int(text) if (text := annotations.get(_TERM, "")).isdecimal() else 0
        now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
        if term != self.term or spec.get("holderIdentity") != self._identity:
            if not self._is_free(metadata, spec):
                self._enter(None, spec["holderIdentity"])
                return
            # From the clock, so that terms go on rising if the Lease is deleted.
            term = max(term + 1, (self.term or 0) + 1, time.time_ns() // 1_000_000)
            spec = {
                "holderIdentity": self._identity,
                "leaseDurationSeconds": DURATION_SECONDS,
                "leaseTransitions": spec.get("leaseTransitions", -1) + 1,
                "acquireTime": now,
            }
        await self._api.save(
            self._key,
            lease,
            metadata=metadata
            | {"annotations": annotations | self.annotations | {_TERM: str(term)}},
            spec=spec | {"renewTime": now},
        )
        self._trusted_until = started + _TRUSTED_SECONDS
        self._enter(term, self._identity)
        self._renewed.set()

    def _is_free(self, metadata: dict[str, Any], spec: dict[str, Any]) -> bool:
        holder = spec.get("holderIdentity")
        if not holder or (holder == self._identity and self._first_look):
            return True  # Released, or left behind by this operator before it was restarted.
        if metadata["resourceVersion"] != self._seen_version:
            self._seen_version, self._seen_at = metadata["resourceVersion"], time.monotonic()
        duration: int = spec.get("leaseDurationSeconds", DURATION_SECONDS)
        return time.monotonic() - self._seen_at > duration

    def _enter(self, term: int | None, holder: str) -> None:
        if term != self.term or self._first_look:
            logger.info("Leading as %s" if term else "Standing by while %s leads", holder)
            self.term = term
            self.term_changed.set()
        self._first_look = False

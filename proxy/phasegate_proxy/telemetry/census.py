"""What a configuration holds that needs attention: closed locations and certificates' ends."""

import asyncio
from contextlib import suppress

from cryptography import x509

from phasegate_core.snapshot import Snapshot, Update

_CERTIFICATES_PER_TURN = 100


class Census:
    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot
        self._closed: dict[str, int] = {}
        self._expiries: dict[str, int] = {}
        self._unread: set[str] = set()

    @property
    def closed_locations(self) -> int:
        return sum(self._closed.values())

    def note(self, change: Update) -> None:
        for name, host in change.hosts.items():
            self._closed.pop(name, None)
            locations = filter(None, (*host.locations, host.fallback)) if host else ()
            if closed := sum(location.closed is not None for location in locations):
                self._closed[name] = closed
        for key, certificate in change.certificates.items():
            self._expiries.pop(key, None)
            (self._unread.add if certificate else self._unread.discard)(key)

    async def expiries(self) -> dict[str, int]:
        """Unix times by Secret. Certificates are read here, so that updates need not wait."""
        while self._unread:
            key = self._unread.pop()
            with suppress(ValueError):
                leaf = x509.load_pem_x509_certificate(self._snapshot.certificates[key].chain)
                self._expiries[key] = int(leaf.not_valid_after_utc.timestamp())
            if len(self._unread) % _CERTIFICATES_PER_TURN == 0:
                await asyncio.sleep(0)
        return dict(self._expiries)

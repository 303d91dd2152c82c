"""A circuit breaker: after a run of failures it refuses requests, then lets one try."""

from msgspec import Struct


class BreakerSettings(Struct, frozen=True):
    failures: int
    open_for: float
    max_requests: int | None


class Breaker:
    def __init__(self, settings: BreakerSettings) -> None:
        self.in_flight = 0
        self._settings = settings
        self._failures = 0
        self._open_until = 0.0

    def admit(self, now: float) -> bool:
        """If so, the caller must lower `in_flight` when its request ends."""
        settings = self._settings
        if settings.max_requests is not None and self.in_flight >= settings.max_requests:
            return False
        if self._failures >= settings.failures:
            if now < self._open_until:
                return False
            self._open_until = now + settings.open_for
        self.in_flight += 1
        return True

    def record(self, succeeded: bool, now: float) -> None:
        self._failures = 0 if succeeded else self._failures + 1
        self._open_until = now + self._settings.open_for

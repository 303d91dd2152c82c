"""Logging for work that is retried until it succeeds."""

import logging
import time

logger = logging.getLogger(__name__)

_REMINDER_SECONDS = 60


class Trouble:
    """Reports a failure once a minute instead of once an attempt, and then its end."""

    def __init__(self, task: str) -> None:
        self._task = task
        self._reported_at: float | None = None

    def report(self, cause: object) -> None:
        now = time.monotonic()
        if self._reported_at is None or now - self._reported_at > _REMINDER_SECONDS:
            self._reported_at = now
            logger.warning("Cannot %s: %s. Retrying.", self._task, cause)

    def clear(self) -> None:
        if self._reported_at is not None:
            self._reported_at = None
            logger.info("Can %s again", self._task)

"""Asks the proxies which scripts do not load. The operator runs no script, so it cannot tell."""

import asyncio
from collections.abc import Awaitable, Callable

from phasegate_core.inspection import ProxyStatus, ScriptFailure, Survey, worst_failures
from phasegate_operator.feed.server import FeedServer

_PAUSE_SECONDS = 2


async def follow_script_failures(
    feed: FeedServer, note: Callable[[dict[str, ScriptFailure]], Awaitable[None]]
) -> None:
    known: dict[str, ScriptFailure] = {}
    while True:
        await asyncio.sleep(_PAUSE_SECONDS)
        answers = await feed.switchboard.ask(Survey()) if feed.has_scripts else {}
        statuses = [answer for answer in answers.values() if isinstance(answer, ProxyStatus)]
        failures = worst_failures(statuses)
        if failures != known:
            known = failures
            await note(failures)

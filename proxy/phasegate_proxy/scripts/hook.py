"""A script's hook as a step. One that has nothing to wait for runs with no task or future."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable
from contextlib import nullcontext
from copy import copy
from inspect import isasyncgen, isawaitable, iscoroutinefunction, isgenerator
from time import monotonic
from typing import Any

from msgspec.structs import replace

from phasegate_core.spec.fields import FRAMING_HEADERS, sees_response
from phasegate_proxy.body import BodyError
from phasegate_proxy.conditions import AMBIGUOUS_PATH, under_each_reading
from phasegate_proxy.fields import identity
from phasegate_proxy.request import Reply, Request, refusal
from phasegate_proxy.scripts import budget
from phasegate_proxy.scripts.contexts import CONTEXTS, Context, ScriptStep
from phasegate_proxy.scripts.errors import Overrun, Refused
from phasegate_proxy.scripts.messages import is_ambiguous
from phasegate_proxy.stages import FAULT
from phasegate_proxy.steps.context import Outcome

LOG_TIMEOUT = 30.0
MAX_WAITING_LOGS = 1000
"""No client waits for a log hook, so nothing else bounds how many can pile up."""

Function = Callable[[Context], Any]


class Hook:
    def __init__(self, function: Function, step: ScriptStep, sets_headers: Iterable[str]) -> None:
        owned = frozenset(map(identity, () if sees_response(step.phase) else sets_headers))
        self.owned_headers = owned - {b"host", *map(str.encode, FRAMING_HEADERS)}
        self._reserved = self.owned_headers if step.platform else None
        """Those that tenants' steps must leave alone, even if this call does not set them."""
        self._step = replace(step, owned_headers=self.owned_headers)
        self._context = CONTEXTS[step.phase]
        self._judges = not sees_response(step.phase)
        """Whether it runs before the backend, so that how it reads the path matters."""
        self._waits = iscoroutinefunction(function)
        self._function = function
        self._rests_until = 0.0
        """After an overrun, requests take turns and leave the loop to other locations between."""
        self._turns = asyncio.Lock()
        self._waiting = 0
        self._needs_care = self._waits or bool(self._reserved)
        """Sums up the rare cases, so that an ordinary call tests for them once."""

    def run(self, request: Request) -> Outcome:
        if self._needs_care or (
            self._judges and (request.path.other_readings or request.original_path.other_readings)
        ):
            if self._reserved:
                request.platform_names |= self._reserved
            if self._waits or self._rests_until or (self._judges and is_ambiguous(request)):
                return self._run_patiently(request)
        # Calling an attribute in place would be a slower lookup, as for a method.
        context, function = self._context, self._function
        ctx = context(request, self._step)
        try:
            result = function(ctx)
            if result is None:
                return ctx._reply
            return self._finish(ctx, result) if isawaitable(result) else _reply(ctx, result)
        except BaseException as error:
            return self._fail(request, error)

    async def _run_patiently(self, request: Request) -> Reply | None:
        before = copy(request) if self._judges and is_ambiguous(request) else None
        ctx = self._context(request, self._step)
        reply = await self._finish(ctx)
        if before and reply is None and ctx._saw_path:
            # A backend may read the path another way, and the hook must be content with that too.
            for other in under_each_reading(copy, before)[1:]:
                reply = await self._finish(self._context(other, self._step, _is_trial=True))
                if reply or _conclusions(other) != _conclusions(request):
                    return AMBIGUOUS_PATH
        return reply

    async def _finish(self, ctx: Context, started: Awaitable[Any] | None = None) -> Reply | None:
        """Await what a call has `started`, or else make the call."""
        is_log = self._step.phase == "log"
        self._waiting += 1
        try:
            if is_log and self._waiting > MAX_WAITING_LOGS:
                raise OverflowError(f"{MAX_WAITING_LOGS} earlier calls have yet to end")
            async with asyncio.timeout(LOG_TIMEOUT) if is_log else nullcontext():
                if self._rests_until:
                    await self._take_turn()
                result = started or self._function(ctx)
                return _reply(ctx, await result if isawaitable(result) else result)
        except BaseException as error:
            return self._fail(ctx._request, error)
        finally:
            self._waiting -= 1
            if self._rests_until and not self._waiting and self._rests_until < monotonic():
                self._rests_until = 0.0

    async def _take_turn(self) -> None:
        async with self._turns:
            while (rest := self._rests_until - monotonic()) > 0:  # noqa: ASYNC110
                await asyncio.sleep(rest)

    def _fail(self, request: Request, error: BaseException) -> Reply | None:
        step = self._step
        if isinstance(error, Refused):
            return error.reply
        if isinstance(error, BodyError):
            return refusal(error.status, str(error))
        if isinstance(error, Overrun):
            self._rests_until, self._needs_care = monotonic() + budget.DEFAULT, True
        step.facilities.report(step.script, step.phase, error, request, step.secrets)
        # A response hook often misses what a refusal kept from being set. The refusal stands.
        return None if step.phase == "response" and request.refused_by else FAULT


def _reply(ctx: Context, result: object) -> Reply | None:
    if result is None or isinstance(result, Reply):
        return ctx._denial or result or ctx._reply
    if isgenerator(result) or isasyncgen(result):
        raise TypeError("a hook cannot yield; to stream, give a generator to ctx.respond")
    raise TypeError(
        f"a hook returns nothing or an answer such as ctx.deny(), not {type(result).__name__}"
    )


def _conclusions(request: Request) -> tuple[object, ...]:
    target = request.method, request.path.raw, request.query
    return target, request.headers, request.claims, request.vars

"""Tries guards in order, and admits the request as soon as one does."""

import re
from collections.abc import Awaitable, Iterator

from msgspec.structs import replace

from phasegate_core.spec.policy import Alternative
from phasegate_proxy.conditions import compile_test, under_each_reading
from phasegate_proxy.request import Reply, Request, refusal
from phasegate_proxy.steps import build_action, build_sequel
from phasegate_proxy.steps.context import Action, Outcome, StepContext

_NONE_APPLIES = refusal(403)
_challenges = re.compile(rb"\r\n(?i:www-authenticate):[^\r]*").findall


def build(settings: list[Alternative], context: StepContext) -> Action:
    actions = [
        _alternative(step, replace(context, id=f"{context.id}[{index}]"))
        for index, step in enumerate(settings)
    ]

    def try_each(request: Request, untried: Iterator[Action], refusals: list[Reply]) -> Outcome:
        for action in untried:
            outcome = action(request)
            if outcome is None:
                request.failure = None  # an earlier alternative's
                return None
            if not isinstance(outcome, Reply):
                return resume(request, outcome, untried, refusals)
            refusals.append(outcome)
        return _most_useful(refusals)

    async def resume(
        request: Request,
        waiting: Awaitable[Reply | None],
        untried: Iterator[Action],
        refusals: list[Reply],
    ) -> Reply | None:
        if (reply := await waiting) is None:
            request.failure = None
            return None
        outcome = try_each(request, untried, [*refusals, reply])
        return outcome if outcome is None or isinstance(outcome, Reply) else await outcome

    return lambda request: try_each(request, iter(actions), [])


def build_response(settings: list[Alternative], context: StepContext) -> Action | None:
    actions = [action for step in settings if (action := build_sequel(step, context))]

    def run_all(request: Request) -> None:
        for action in actions:
            action(request)

    return run_all if actions else None


def _alternative(step: Alternative, context: StepContext) -> Action:
    action = build_action(step, context)
    if not step.when:
        return action
    test = compile_test(step.when, otherwise=False, in_step=True)
    return lambda request: (
        action(request) if all(under_each_reading(test, request)) else _NONE_APPLIES
    )


def _most_useful(refusals: list[Reply]) -> Reply:
    """A failure, since the client may have the right credential; else a way to sign in."""
    chosen = min(refusals, key=lambda reply: (reply.status < 500, reply.status))
    if chosen.status != 401:
        return chosen
    others = [reply for reply in dict.fromkeys(refusals) if reply.status == 401][1:]
    challenges = dict.fromkeys(line for reply in others for line in _challenges(reply.headers))
    more = b"".join(line for line in challenges if line not in _challenges(chosen.headers))
    return Reply(401, chosen.headers + more, b"".join(reply.body for reply in (chosen, *others)))

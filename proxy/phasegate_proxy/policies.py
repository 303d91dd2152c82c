"""Turns a policy of the snapshot into steps that are ready to run."""

from collections.abc import Callable

import msgspec
from msgspec import Struct

from phasegate_core import snapshot
from phasegate_core.spec.fields import PHASES, Phase, sees_response
from phasegate_core.spec.policy import STEP_TYPES, Step
from phasegate_core.spec.steps import OnDeny
from phasegate_proxy import fields
from phasegate_proxy.conditions import AMBIGUOUS_PATH, Test, compile_test, under_each_reading
from phasegate_proxy.request import Reply, Request, refusal
from phasegate_proxy.steps import build_action, build_sequel
from phasegate_proxy.steps.context import Action, Outcome, Services, StepContext
from phasegate_proxy.steps.headers import compile_headers
from phasegate_proxy.upstream.plan import PlanParts, plan_parts

Amendment = Callable[[Request, Reply], Reply]


class Stage(Struct, frozen=True):
    """A step with its conditions built in."""

    name: str
    action: Action
    guard: bool = False
    on_deny: Amendment | None = None
    leads: bool = False
    """Whether it runs ahead of the other steps of its phase."""


class Content(Struct, frozen=True, eq=False):
    """A content step: either an answer of its own, or settings for the relay."""

    platform: bool
    conditions: list[Test]
    answer: Stage | None = None
    parts: PlanParts = {}


class CompiledPolicy:
    def __init__(self, key: str, policy: snapshot.Policy, services: Services) -> None:
        """Raises if a step cannot be read or built, as one from a newer operator cannot."""
        self.platform = policy.platform
        self.stages: dict[Phase, list[Stage]] = {phase: [] for phase in PHASES}
        self.content: Content | None = None
        self.owned_headers: set[bytes] = set()
        steps = [msgspec.convert(entry.spec, STEP_TYPES[entry.phase]) for entry in policy.steps]
        guards = [
            entry.id for entry, step in zip(policy.steps, steps, strict=True) if step.is_guard
        ]
        self.guards = frozenset(guards)
        self._gate = self._rewrite_gate = None
        if policy.when:
            self._gate = self._rewrite_gate = _gate(key, policy.when, bool(guards))
            if guards and any(entry.phase == "rewrite" for entry in policy.steps):
                self._gate = _second_look(key, policy.when)
        for entry, step in zip(policy.steps, steps, strict=True):
            context = StepContext(
                entry.id, entry.phase, policy.platform, policy.secrets, services, self.owned_headers
            )
            if entry.phase == "content":
                self.content = self._content(step, context, policy.namespace)
            else:
                self.stages[entry.phase].append(self._stage(step, context))

    def _build(self, step: Step, context: StepContext) -> Action:
        """`explain` wraps this and `_stage`, to see a step from both sides of its conditions."""
        return build_action(step, context)

    def _stage(self, step: Step, context: StepContext) -> Stage:
        action = self._build(step, context)
        if sequel := build_sequel(step, context):
            # A guard's sequel acts only on what the guard left for it, so needs no conditions.
            sequel = sequel if step.is_guard else self._if_applies(sequel, step, "response")
            self.stages["response"].append(Stage(context.id, sequel))
        action = self._if_applies(action, step, context.phase)
        if step.kind == "cors":
            return Stage(context.id, _for_preflights(action), leads=context.phase == "access")
        on_deny = _amendment(step.on_deny) if step.on_deny else None
        return Stage(context.id, action, step.is_guard, on_deny)

    def _if_applies(self, action: Action, step: Step, phase: Phase) -> Action:
        if step.when:
            action = _conditional(action, step.when, step.is_guard, phase)
        gate = self._rewrite_gate if phase == "rewrite" else self._gate
        return _gated(action, gate) if gate else action

    def _content(self, step: Step, context: StepContext, namespace: str) -> Content:
        conditions = [self._gate] if self._gate else []
        if step.when:
            conditions.append(compile_test(step.when, otherwise=False))
        if step.kind == "proxy":
            parts = plan_parts(step.settings, namespace, context.secrets)
            return Content(self.platform, conditions, parts=parts)
        answer = Stage(context.id, self._build(step, context))
        return Content(self.platform, conditions, answer)


def _gate(key: str, source: str, has_guards: bool) -> Test:
    """A policy's `when`, settled once for each request, at the policy's first step."""
    test = compile_test(source, otherwise=has_guards)

    def is_open(request: Request) -> bool:
        verdict = request.gates.get(key)
        if verdict is None:
            verdict = any(under_each_reading(test, request)) if has_guards else test(request)
            request.gates = {**request.gates, key: verdict}
        return verdict

    return is_open


def _second_look(key: str, source: str) -> Test:
    """A `when` that was false at the policy's rewrite steps may be true by its guards."""
    again = _gate(f"{key} again", source, has_guards=True)
    return lambda request: request.gates.get(key) or again(request)


def _gated(action: Action, test: Test) -> Action:
    return lambda request: action(request) if test(request) else None


def _for_preflights(action: Action) -> Action:
    """Running ahead of its turn, it must not settle its policy's `when` for the guards."""

    def run(request: Request) -> Outcome:
        if request.method != b"OPTIONS":
            return None
        gates, outcome = request.gates, action(request)
        if outcome is None:
            request.gates = gates
        return outcome

    return run


def _conditional(action: Action, source: str, guard: bool, phase: Phase) -> Action:
    if sees_response(phase):
        return _gated(action, compile_test(source, otherwise=guard, sees_response=True))
    test = compile_test(source, otherwise=guard, in_step=True)

    def run(request: Request) -> Outcome:
        verdicts = under_each_reading(test, request)
        if True not in verdicts:
            return None
        return action(request) if guard or False not in verdicts else AMBIGUOUS_PATH

    return run


def _amendment(on_deny: OnDeny) -> Amendment:
    headers = compile_headers(on_deny.headers)
    remove = fields.remover(map(str.encode, on_deny.headers))

    def amend(request: Request, reply: Reply) -> Reply:
        status = on_deny.status or reply.status
        body = reply.body if status == reply.status else refusal(status).body
        if on_deny.body is not None:
            body = on_deny.body.encode()
        return Reply(status, remove(reply.headers) + headers(request), body)

    return amend

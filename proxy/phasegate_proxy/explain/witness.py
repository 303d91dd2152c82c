"""Notes what each step does to a request."""

import re
from collections.abc import Callable, Iterator, Mapping
from inspect import isawaitable
from typing import Any

from msgspec import json, structs

from phasegate_core import snapshot
from phasegate_core.explanation import Change, Explain, StepReport
from phasegate_core.expressions import EvaluationError, compile_expression
from phasegate_core.patterns import GaveUpError
from phasegate_core.redaction import hide_in_spec
from phasegate_core.spec.limits import Limit
from phasegate_core.spec.policy import Step
from phasegate_core.templates import as_text
from phasegate_proxy import fields
from phasegate_proxy.explain.stand_ins import NotEvaluated
from phasegate_proxy.outbound import NotCalled
from phasegate_proxy.policies import CompiledPolicy, Stage
from phasegate_proxy.request import Reply, Request
from phasegate_proxy.steps.context import Action, Outcome, Services, StepContext

Show = Callable[[bytes], str]

_READS_RESULTS = re.compile(rb"\b(?:claims|vars)\b")


class Witness:
    def __init__(self, question: Explain, show: Show) -> None:
        self.question = question
        self.show = show
        self.reports: dict[str, StepReport] = {}
        self._policies: dict[str, CompiledPolicy] = {}

    def compile(self, key: str, policy: snapshot.Policy, services: Services) -> CompiledPolicy:
        self._policies[key] = _WitnessedPolicy(key, policy, services, self)
        return self._policies[key]

    def applies(self, key: str, request: Request) -> bool:
        """Whether the conditions of a policy's content step hold."""
        content = self._policies[key].content
        return content is not None and all(holds(request) for holds in content.conditions)

    def lacks_input(self, entry: snapshot.Step) -> bool:
        """Whether a step may depend on the results of one that was not evaluated."""
        has_gap = any(report.verdict == "notEvaluated" for report in self.reports.values())
        reads_results = _READS_RESULTS.search(json.encode(entry.spec))
        return bool(has_gap and reads_results and self.question.claims is None)

    def fault_in(self, test: str, request: Request) -> str:
        """Why an expression has no value for the request. Empty if it has one."""
        try:
            compile_expression(test, sees_response=True)(request)
        except (EvaluationError, GaveUpError) as error:
            return self.show(str(error).encode())
        return ""

    def counted_by(self, key: str, request: Request) -> str:
        try:
            return f"{key} is {self.show(as_text(compile_expression(key)(request)))}"
        except (EvaluationError, GaveUpError):
            return f"{key} has no value, and all such requests share one counter"

    def failing(self, test: str, request: Request) -> str:
        fault = self.fault_in(test, request)
        return f"has no value ({fault}): {test}" if fault else f"is not true: {test}"

    def state(self, request: Request) -> dict[str, str]:
        response_headers = request.response_headers or request.added_response_headers
        state = {
            "method": request.method,
            "path": request.path.raw,
            "query": request.query,
            **_headers("header", request.headers),
            **_values("claims", request.claims),
            **_values("vars", request.vars),
            "status": b"%d" % request.status,
            **_headers("response header", response_headers),
            "logged": b"yes" if request.is_logged else b"no",
            **_values("fields", request.log_fields or {}),
        }
        return {subject: self.show(value) for subject, value in state.items() if value}


class _WitnessedPolicy(CompiledPolicy):
    def __init__(
        self, key: str, policy: snapshot.Policy, services: Services, witness: Witness
    ) -> None:
        self._key, self._policy, self._witness = key, policy, witness
        super().__init__(key, policy, services)
        for entry in policy.steps:
            if "proxy" in entry.spec:
                witness.reports[entry.id] = self._report(entry, "proxy")

    def _report(self, entry: snapshot.Step, kind: str) -> StepReport:
        return StepReport(
            id=entry.id,
            phase=entry.phase,
            kind=kind,
            name=entry.spec.get("name"),
            source=_source(self._key, self._policy),
            settings=hide_in_spec(entry.spec)[kind],
        )

    def _build(self, step: Step, context: StepContext) -> Action:
        """Inside the step's conditions, so it is called only if they hold."""
        entry = next(entry for entry in self._policy.steps if entry.id == context.id)
        witness = self._witness
        report = witness.reports[context.id] = self._report(entry, step.kind)
        try:
            action = super()._build(step, context)
        except NotEvaluated:
            action = _not_evaluated

        async def run(request: Request) -> Reply | None:
            before = witness.state(request)
            doubt = step.when and witness.fault_in(step.when, request)
            report.verdict, report.reason = "failed", "it raised an error; see the proxy's log"
            try:
                outcome = action(request)
                reply = await outcome if isawaitable(outcome) else outcome
            except GaveUpError as error:
                report.verdict, report.reason = "refused", str(error)
                raise
            except (NotEvaluated, NotCalled) as need:
                reply = None
                if step.is_guard and witness.question.claims:
                    request.claims = {**request.claims, **witness.question.claims}
                url = witness.show(str(need).partition("?")[0].encode())
                report.verdict = "notEvaluated"
                report.reason = (
                    f"it would call {url}" if url else "it could call out or change state"
                )
            if reply and step.is_guard and witness.lacks_input(entry):
                reply = None
                report.verdict = "notEvaluated"
                report.reason = "it reads what an earlier step would have set"
            report.changes = list(_changes(before, witness.state(request)))
            if reply:
                _note_reply(report, reply, step.is_guard)
            elif report.verdict == "failed":
                changed = report.changes and not step.is_guard
                report.verdict, report.reason = "changed" if changed else "passed", ""
            if reply and step.kind == "require":
                report.reason = f"it {witness.failing(step.settings, request)}"
            if isinstance(step.settings, Limit) and report.verdict != "notEvaluated":
                counted = witness.counted_by(step.settings.key, request)
                report.reason = "; ".join(filter(None, (report.reason, counted)))
            if doubt:
                ran = f"it ran because its `when` has no value ({doubt})"
                report.reason = "; ".join(filter(None, (report.reason, ran)))
            return reply

        return run

    def _stage(self, step: Step, context: StepContext) -> Stage:
        """Outside the step's conditions."""
        sequels, earlier = self.stages["response"], len(self.stages["response"])
        stage = super()._stage(step, context)
        report = self._witness.reports[context.id]
        sequels[earlier:] = [self._sequel(sequel, report) for sequel in sequels[earlier:]]

        def run(request: Request) -> Outcome:
            outcome = stage.action(request)
            if isinstance(outcome, Reply):
                _note_reply(report, outcome, True)
            elif outcome is None and step.kind == "cors" and request.method != b"OPTIONS":
                report.verdict = "passed"
            elif outcome is None:
                is_gated = request.gates.get(self._key) is False
                whose, test = ("the policy's ", self._policy.when) if is_gated else ("", step.when)
                report.verdict = "skipped"
                report.reason = f"{whose}`when` {self._witness.failing(test or '', request)}"
            return outcome

        return structs.replace(stage, action=run)

    def _sequel(self, stage: Stage, report: StepReport) -> Stage:
        """What a step does to the response later is told with the step."""

        def run(request: Request) -> Outcome:
            before = self._witness.state(request)
            outcome = stage.action(request)
            if changes := list(_changes(before, self._witness.state(request))):
                report.changes = report.changes + changes
                if report.verdict in ("passed", "notReached") and report.kind == "cors":
                    report.verdict = "changed"
            return outcome

        return structs.replace(stage, action=run)


def _source(key: str, policy: snapshot.Policy) -> str:
    """A policy that was translated from annotations has a suffix on its Ingress's name."""
    name, is_translated, _ = key.partition(":")
    if not is_translated:
        return f"GatewayPolicy {name}"
    return "ingress-nginx's ConfigMap" if policy.platform else f"Ingress {name}"


def _not_evaluated(request: Request) -> None:
    raise NotEvaluated


def _note_reply(report: StepReport, reply: Reply, is_guard: bool) -> None:
    refuses = is_guard or (reply.status >= 400 and report.phase != "content")
    report.verdict = "refused" if refuses else "answered"
    text = reply.body[:200].decode(errors="replace").partition("\n")[0]
    report.reason = text if text.startswith(str(reply.status)) else str(reply.status)


def _headers(title: str, block: bytes) -> dict[str, bytes]:
    joined: dict[str, bytes] = {}
    for name, value in fields.pairs(block):
        subject = f"{title} {name.decode()}"
        joined[subject] = joined[subject] + b", " + value if subject in joined else value
    return joined


def _values(title: str, values: Mapping[str, Any]) -> dict[str, bytes]:
    return {f"{title}.{name}": json.encode(value, enc_hook=str) for name, value in values.items()}


def _changes(before: dict[str, str], after: dict[str, str]) -> Iterator[Change]:
    for subject in before | after:
        if before.get(subject) != after.get(subject):
            yield Change(subject=subject, before=before.get(subject), after=after.get(subject))

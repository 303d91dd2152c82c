"""A request to explain, and what became of it. `phasegate explain -o json` prints the latter."""

from collections.abc import Iterable
from typing import Any, Literal

from msgspec import Struct

Headers = list[tuple[str, str]]
Verdict = Literal[
    "passed", "changed", "refused", "answered", "skipped", "notReached", "notEvaluated", "failed"
]


class Part(Struct, kw_only=True, rename="camel"):
    pass


class Explain(Part, kw_only=True, tag=True):
    method: str
    scheme: str
    target: bytes
    headers: bytes
    """A block of header lines, Host among them."""
    body: bytes = b""
    client: str
    backend_status: int = 200
    """What the backend is taken to answer."""
    claims: dict[str, Any] | None = None
    """What a guard that cannot be evaluated is taken to set."""


class Rule(Part, kw_only=True):
    host: str
    path: str
    match: str
    ingress: str
    reason: str = ""
    """Why it lost, or why the winner is closed."""


class Change(Part, kw_only=True):
    subject: str
    """Such as `path`, `header X-User` or `vars.tier`."""
    before: str | None
    after: str | None


class StepReport(Part, kw_only=True):
    id: str
    phase: str
    kind: str
    name: str | None
    source: str
    settings: Any
    verdict: Verdict = "notReached"
    reason: str = ""
    changes: list[Change] = []


class UpstreamRequest(Part, kw_only=True):
    service: str
    endpoints: list[str]
    method: str
    target: str
    headers: Headers


class Problem(Part, kw_only=True):
    """What the renderer holds against an object."""

    object: str
    severity: str
    message: str


class Explanation(Part, kw_only=True, tag=True):
    request: str
    status: int
    answered_by: Literal["backend", "step", "gateway"]
    refused_by: str | None = None
    certain: bool = True
    """False if a step that might change the status was not evaluated."""
    location: Rule | None = None
    lost: list[Rule] = []
    unlisted_rules: int = 0
    steps: list[StepReport] = []
    upstream: UpstreamRequest | None = None
    response_headers: Headers = []
    response_body: str = ""
    assumptions: list[str] = []
    problems: list[Problem] = []
    version: int = 0
    """Of the configuration, in a running gateway."""

    def keep_relevant(self, problems: Iterable[Problem]) -> None:
        """Those of the objects involved, and of rules for this host that were never served."""
        rules = [*filter(None, [self.location]), *self.lost]
        words = {"catch-all" if rule.host == "*" else rule.host for rule in rules}
        objects = {step.source for step in self.steps}
        closure = self.location.reason if self.location else ""
        if self.location:
            objects.add(f"Ingress {self.location.ingress}")
        self.problems = [
            problem
            for problem in problems
            if problem.object in objects
            or problem.object.partition(" ")[2] in _words(closure)
            or not words.isdisjoint(_words(problem.message))
        ]


def _words(text: str) -> list[str]:
    return [word.rstrip(":;,") for word in text.split()]

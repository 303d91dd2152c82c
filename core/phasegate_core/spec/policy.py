"""The GatewayPolicy spec: its targets and the step kinds that each phase accepts."""

from collections.abc import Iterator
from functools import cache, cached_property
from typing import Annotated, Any, Literal

from msgspec import Meta

from phasegate_core.spec.access import ApiKey, BasicAuth, Denylist, Ip, Signature
from phasegate_core.spec.cors import Cors
from phasegate_core.spec.external_auth import ExternalAuth
from phasegate_core.spec.fields import Condition, Expression, Name, Phase, Spec, doc
from phasegate_core.spec.limits import ConcurrencyLimit, RateLimit, Throttle
from phasegate_core.spec.observing import Sample, Trace
from phasegate_core.spec.rewrite import EarlyAnswer, PathRewrite
from phasegate_core.spec.script import AccessScript, Script
from phasegate_core.spec.steps import (
    Compress,
    HeaderChanges,
    OnDeny,
    QueryRewrite,
    Redirect,
    Respond,
)
from phasegate_core.spec.tls import Tls
from phasegate_core.spec.tokens import Jwt
from phasegate_core.spec.upstream import Proxy

MAX_STEPS = 64
MAX_REWRITES = 1024
"""Enough for a table of redirects."""

Assignments = Annotated[
    dict[Annotated[str, Meta(pattern=r"^[A-Za-z_][A-Za-z0-9_]*$")], Expression] | None,
    doc("Sets `vars.NAME` to an expression's value. One with no value leaves it unset."),
]


class Step(Spec, frozen=True, kw_only=True, dict=True):
    """One kind of step, and the fields that all steps have."""

    name: Annotated[Name | None, doc("Names the step in logs, and identifies its counters.")] = None
    when: Annotated[Condition | None, doc("Runs the step only if this is true.")] = None
    on_deny: OnDeny | None = None

    @cached_property
    def _given(self) -> dict[str, Any]:
        """The settings of each kind that it has. A valid step has one."""
        return {
            kind: settings
            for kind, attribute in _kinds(type(self)).items()
            if (settings := getattr(self, attribute)) is not None
        }

    @property
    def kind(self) -> str:
        return next(iter(self._given))

    @property
    def settings(self) -> Any:
        return self._given[self.kind]

    @property
    def is_guard(self) -> bool:
        return self.kind in ("require", "anyOf") or getattr(self.settings, "guard", False)

    def problems(self) -> Iterator[tuple[str, str]]:
        given = self._given
        if not given:
            yield "", f"needs one of: {', '.join(_kinds(type(self)))}"
        elif len(given) > 1:
            yield "", f"has {' and '.join(given)}; give each its own step, starting with `-`"
        elif self.on_deny and not self.is_guard:
            yield "onDeny", f"a {self.kind} step never refuses a request"


@cache
def _kinds(cls: type[Step]) -> dict[str, str]:
    """Every kind that a phase accepts, with the attribute that holds its settings."""
    names = zip(cls.__struct_encode_fields__, cls.__struct_fields__, strict=True)
    return {kind: attribute for kind, attribute in names if attribute not in Step.__struct_fields__}


class RewriteStep(Step, frozen=True, kw_only=True):
    """A step that changes the request."""

    path: PathRewrite | None = None
    script: Script | None = None
    query: QueryRewrite | None = None
    headers: HeaderChanges | None = None
    set: Assignments = None
    redirect: Redirect | None = None
    cors: Cors | None = None
    ip: Ip | None = None
    respond: EarlyAnswer | None = None
    trace: Trace | None = None


class Alternative(Step, frozen=True, kw_only=True):
    """One way to pass an `anyOf`. With a `when` that is not true, it admits nobody."""

    ip: Ip | None = None
    jwt: Jwt | None = None
    api_key: ApiKey | None = None
    basic_auth: BasicAuth | None = None
    signature: Signature | None = None
    external_auth: ExternalAuth | None = None
    denylist: Denylist | None = None
    require: Annotated[Condition | None, doc("Refuses with 403 unless this is true.")] = None

    def problems(self) -> Iterator[tuple[str, str]]:
        yield from Step.problems(self)
        if self.on_deny and type(self) is Alternative:
            yield "onDeny", "belongs on the `anyOf` step itself"


class AccessStep(Alternative, frozen=True, kw_only=True):
    """A step that admits or refuses the request."""

    any_of: Annotated[
        Annotated[list[Alternative], Meta(min_length=1, max_length=16)] | None,
        doc("Tries guards in order, and admits the request as soon as one does."),
    ] = None
    cors: Cors | None = None
    redirect: Redirect | None = None
    set: Assignments = None
    headers: HeaderChanges | None = None
    rate_limit: RateLimit | None = None
    throttle: Throttle | None = None
    concurrency_limit: ConcurrencyLimit | None = None
    script: AccessScript | None = None


class ContentStep(Step, frozen=True, kw_only=True):
    """What answers the request. By default, the Ingress backend."""

    proxy: Proxy | None = None
    script: Script | None = None
    respond: Respond | None = None


class ResponseStep(Step, frozen=True, kw_only=True):
    """A step that changes the response. It runs on refusals too."""

    headers: HeaderChanges | None = None
    compress: Compress | None = None
    script: Script | None = None


class LogStep(Step, frozen=True, kw_only=True):
    """A step that runs after the response, for every request."""

    script: Script | None = None
    fields: Annotated[
        dict[Name, Expression] | None, doc("Adds these values to the access log, under `fields`.")
    ] = None
    sample: Sample | None = None
    silence: Annotated[bool | None, doc("True logs no line for the request; false does.")] = None


STEP_TYPES: dict[Phase, type[Step]] = {
    "rewrite": RewriteStep,
    "access": AccessStep,
    "content": ContentStep,
    "response": ResponseStep,
    "log": LogStep,
}


class LabelRequirement(Spec, frozen=True, kw_only=True):
    """A test of one label."""

    key: Annotated[str, doc("The label.")]
    operator: Annotated[Literal["In", "NotIn", "Exists", "DoesNotExist"], doc("The test.")]
    values: Annotated[list[str], doc("The values for In and NotIn.")] = []

    def problems(self) -> Iterator[tuple[str, str]]:
        if bool(self.values) != (self.operator in ("In", "NotIn")):
            yield "values", "must be given for In and NotIn, and for no other operator"


class LabelSelector(Spec, frozen=True, kw_only=True):
    """Selects Ingresses by their labels."""

    match_labels: Annotated[dict[str, str], doc("Labels that must all be present.")] = {}
    match_expressions: Annotated[list[LabelRequirement], doc("Tests that must all pass.")] = []


class TargetRef(Spec, frozen=True, kw_only=True):
    """Ingresses in the policy's namespace or, for a platform policy, an IngressClass."""

    group: Annotated[Literal["networking.k8s.io"], doc("The API group.")] = "networking.k8s.io"
    kind: Annotated[Literal["Ingress", "IngressClass"], doc("The kind of target.")] = "Ingress"
    name: Annotated[Name | None, doc("Its name. Without one, every IngressClass served.")] = None
    selector: LabelSelector | None = None
    host: Annotated[Name | None, doc("Only the rules with exactly this host.")] = None
    path: Annotated[str | None, doc("Only the rules with exactly this path.")] = None

    def problems(self) -> Iterator[tuple[str, str]]:
        if self.kind == "Ingress" and (self.name is None) == (self.selector is None):
            yield "", "needs exactly one of `name` and `selector`"
        if self.kind == "IngressClass" and (self.selector or self.host or self.path):
            yield "", "an IngressClass target takes only `name`"


class SharedHost(Spec, frozen=True, kw_only=True):
    """Gives a host to one namespace, and paths of it to others."""

    host: Annotated[Name, doc("The host, as Ingress rules spell it.")]
    owner: Annotated[Name, doc("The namespace that has its certificate and all other paths.")]
    paths: Annotated[dict[str, Name], doc("Path prefixes, and the namespace of each.")] = {}

    def problems(self) -> Iterator[tuple[str, str]]:
        for path in self.paths:
            if not path.startswith("/") or "#" in path or "%00" in path:
                yield "paths", f"{path!r} is not a path prefix such as /billing"


class PolicySpec(Spec, frozen=True, kw_only=True):
    """The steps to run, and the locations to run them on."""

    target_refs: Annotated[list[TargetRef], Meta(min_length=1), doc("What the policy applies to.")]
    priority: Annotated[int, doc("Within a phase, policies run lowest first, then by name.")] = 0
    when: Annotated[Condition | None, doc("Applies the policy only if this is true.")] = None
    rewrite: Annotated[list[RewriteStep], Meta(max_length=MAX_REWRITES), doc("Rewrite steps.")] = []
    access: Annotated[list[AccessStep], Meta(max_length=MAX_STEPS), doc("Access steps.")] = []
    content: ContentStep | None = None
    response: Annotated[list[ResponseStep], Meta(max_length=MAX_STEPS), doc("Response steps.")] = []
    log: Annotated[list[LogStep], Meta(max_length=MAX_STEPS), doc("Log steps.")] = []
    tls: Tls | None = None
    shared_hosts: Annotated[
        list[SharedHost], doc("In a platform policy: hosts that namespaces share.")
    ] = []

    def steps(self, phase: Phase) -> list[Step]:
        if phase == "content":
            return [self.content] if self.content else []
        return list(getattr(self, phase))

    def problems(self) -> Iterator[tuple[str, str]]:
        if len({target.kind for target in self.target_refs}) > 1:
            yield "targetRefs", "cannot mix Ingress and IngressClass targets"
        if self.when and self.tls:
            yield "tls", "is settled before there is a request, so it cannot depend on `when`"
        if self.tls and (self.tls.client_certificate or self.tls.passthrough):
            for index, target in enumerate(self.target_refs):
                if target.path:
                    yield f"targetRefs[{index}].path", "`tls` here applies to a whole host"
        for phase in STEP_TYPES:
            names = [step.name for step in self.steps(phase)]
            for index, name in enumerate(names):
                if name and name in names[:index]:
                    yield f"{phase}[{index}].name", f"another step is already named {name!r}"

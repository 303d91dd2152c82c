"""One Ingress's translation while it is being made: values in, steps and findings out."""

from collections.abc import Callable, Mapping
from typing import Any, Literal, NamedTuple, get_args

from msgspec.structs import replace

from phasegate_core.expressions import MAX_LENGTH
from phasegate_core.spec.fields import Spec
from phasegate_core.spec.validation import Reading
from phasegate_operator.render.interface import ObjectKey, Settings
from phasegate_operator.render.nginx import balancer, variables
from phasegate_operator.render.nginx.row import Finding, Verdict, field_of
from phasegate_operator.render.nginx.table import DEFAULTS, ROWS
from phasegate_operator.render.objects import Data, texts
from phasegate_operator.render.routes import DerivedPolicy, RouteSet

PRIORITY = -1_000_000
"""Low enough to run before any policy that a person writes."""

Slot = Literal[
    "rewrite.trace",
    "rewrite.server-snippet",
    "rewrite.cors",
    "rewrite.snippet",
    "rewrite.redirect",
    "rewrite.path",
    "access.certificate",
    "access.limits",
    "access.auth",
    "access.headers",
    "access.snippet",
    "response.snippet",
    "response.headers",
    "log.all",
]
"""The places for steps, in ingress-nginx's order of evaluation."""
_SLOTS = get_args(Slot)


class Scope(NamedTuple):
    """Narrows steps and settings to the rules with this path and host."""

    path: str | None = None
    host: str | None = None
    when: str | None = None
    host_wide: str | None = None
    """A name for steps that every location of the host runs, from the oldest Ingress with any."""


WHOLE = Scope()


class _Policy:
    def __init__(self) -> None:
        self.steps: dict[Slot, list[tuple[str, dict[str, Any]]]] = {}
        self.settings: dict[str, Any] = {}
        self.origins: dict[str, str] = {}


class Draft:
    def __init__(
        self, routes: RouteSet, settings: Settings, configured: Mapping[str, Any], data: Data
    ) -> None:
        self.routes = replace(routes, hosts=dict(routes.hosts))
        """Replaced by those annotations that change routes."""
        self.settings = settings
        self.configured = configured
        """What the controller ConfigMap says, by key."""
        self.given: dict[str, Any] = {}
        """The Ingress's own values, once parsed."""
        self.used: set[str] = set()
        self.findings: dict[str, list[Finding]] = {}
        self.missing: set[str] = set()
        """Annotations that name an object which may yet arrive."""
        self.needs: list[ObjectKey] = []
        self.names = {
            "namespace": variables.quoted(routes.key.namespace),
            "ingress_name": variables.quoted(routes.key.name),
        }
        """Variables of this Ingress alone, each with its expression."""
        self.rewriting_goes_on: str | None = None
        """A condition that holds unless a snippet's `break` has run, if it has one."""
        self._data = data
        self._policies: dict[Scope, _Policy] = {}

    # Values

    def __getitem__(self, name: str) -> Any:
        """The annotation's value, or else its default, or else None. Asking marks it as used."""
        self.used.add(name)
        if name in self.given:
            return self.given[name]
        return self.configured.get(ROWS[name].key, DEFAULTS.get(name))

    def forget_defaults(self, start: str) -> None:
        """Disregard the ConfigMap's keys that start with this."""
        self.configured = {k: v for k, v in self.configured.items() if not k.startswith(start)}

    def template(self, name: str, text: str | None = None, **options: bool) -> str:
        """Its value, or `text`, as a template. Empty, with a finding, if that cannot be done."""
        return self._expanded(
            name, text, lambda source: variables.template(source, self.names, **options)
        )

    def expression(self, name: str) -> str:
        source = self._expanded(name, None, lambda text: variables.expression(text, self.names))
        if len(source) > MAX_LENGTH:
            self.fail(name, "it has too many variables")
            return ""
        return source

    def _expanded(self, name: str, text: str | None, expand: Callable[[str], str]) -> str:
        text = self[name] if text is None else text
        try:
            expanded = expand(text) if text else ""
            if "response." in expanded and variables.needs_response(text):
                raise variables.UnknownVariableError(
                    "there is no response yet to take a value from"
                )
            return expanded
        except variables.UnknownVariableError as error:
            self.fail(name, str(error))
            return ""

    def local_name(self, name: str) -> str | None:
        """The object that the annotation names, unless it is in another namespace."""
        namespace, _, local = (self[name] or "").rpartition("/")
        if namespace not in ("", self.routes.key.namespace):
            self.close(name, f"cannot reach into namespace {namespace}; copy {local} to this one")
            return None
        return local or None

    def data_of(self, kind: str, name: str) -> Mapping[str, bytes] | None:
        """A Secret or ConfigMap. The Ingress is translated again whenever that changes."""
        self.needs.append(key := ObjectKey(kind, self.routes.key.namespace, name))
        return self._data.get(key)

    def entries_of(self, name: str) -> dict[str, str]:
        """The ConfigMap that the annotation names."""
        if not (local := self.local_name(name)):
            return {}
        if (data := self.data_of("ConfigMap", local)) is None:
            self.missing.add(name)
            self.close(name, f"{self.needs[-1]} was not found")
        return texts(data or {})

    def accepts(self, name: str, kind: type[Spec], part: dict[str, Any]) -> bool:
        """Check a part early, so that a mistake in it need not close the Ingress."""
        mistakes = Reading(kind, part).mistakes
        for field, message in mistakes[:1]:
            self.fail(name, f"{field}: {message}" if field else message)
        return not mistakes

    # Findings

    def differs(self, name: str, how: str) -> None:
        self._find(name, "differs", how)

    def warn(self, name: str, why: str) -> None:
        self._find(name, "attention", why)

    def close(self, name: str, why: str) -> None:
        self._find(name, "attention", why, closes=True)

    def fail(self, name: str, why: str) -> None:
        """It cannot be applied: a guard closes the Ingress, and anything else is left out."""
        if ROWS[name].guard:
            self.close(name, why)
        else:
            self.warn(name, f"has no effect: {why}")

    def _find(self, name: str, verdict: Verdict, message: str, closes: bool = False) -> None:
        self.used.add(name)
        self.findings.setdefault(name, []).append(Finding(name, verdict, message, closes))

    # Output. `name` is the annotation that is blamed if what it adds proves to be invalid.

    def step(self, name: str, slot: Slot, step: dict[str, Any], scope: Scope = WHOLE) -> None:
        self._policy(scope).steps.setdefault(slot, []).append((name, step))

    def steps(self, slot: Slot) -> list[dict[str, Any]]:
        """Those added so far, in every scope."""
        return [step for each in self._policies.values() for _, step in each.steps.get(slot, ())]

    def set(self, name: str, field: str, value: Any, scope: Scope = WHOLE) -> None:
        """Set a field of the spec, such as `content.proxy.timeouts.read`, unless to None."""
        if value is None:
            return
        policy = self._policy(scope)
        *parents, last = field.split(".")
        settings = policy.settings
        for parent in parents:
            settings = settings.setdefault(parent, {})
        settings[last] = value
        policy.origins[f"spec.{field}"] = field_of(name)

    def _policy(self, scope: Scope) -> _Policy:
        if scope not in self._policies:
            self._policies[scope] = _Policy()
        return self._policies[scope]

    def policies(self) -> tuple[DerivedPolicy, ...]:
        narrow = (scope for scope in self._policies if scope != WHOLE)
        suffixes = {s: f"nginx-{s.host_wide or index}" for index, s in enumerate(narrow, 1)}
        return tuple(self._finish(scope, suffixes.get(scope, "nginx")) for scope in self._policies)

    def _finish(self, scope: Scope, suffix: str) -> DerivedPolicy:
        policy = self._policies[scope]
        target = {
            "kind": "Ingress",
            "name": self.routes.key.name,
            "host": scope.host,
            "path": scope.path,
        }
        spec: dict[str, Any] = {
            "targetRefs": [{field: value for field, value in target.items() if value}],
            "priority": PRIORITY - bool(scope.host_wide) + bool(scope.path) + 2 * bool(scope.when),
        }
        if scope.when:
            spec["when"] = scope.when
        origins = dict(policy.origins)
        for slot in sorted(policy.steps, key=_SLOTS.index):
            phase = slot.partition(".")[0]
            steps = spec.setdefault(phase, [])
            for name, step in policy.steps[slot]:
                guard = balancer.guard_before(step, phase, self.configured)
                for each in (guard, step) if guard else (step,):
                    origins[f"spec.{phase}[{len(steps)}]"] = field_of(name)
                    steps.append(each)
        return DerivedPolicy(suffix, spec | policy.settings, origins, bool(scope.host_wide))

"""Reads a GatewayPolicy and resolves what it refers to."""

from collections.abc import Iterator, Mapping
from typing import Any

import msgspec
from msgspec import Struct

from phasegate_core import snapshot
from phasegate_core.spec.access import NetworksRef
from phasegate_core.spec.fields import PHASES, DataRef, Secrets, ServiceRef
from phasegate_core.spec.policy import AccessStep, PolicySpec, ResponseStep, SharedHost
from phasegate_core.spec.script import Script
from phasegate_core.spec.shapes import fields_of
from phasegate_core.spec.tls import Tls
from phasegate_core.spec.validation import Reading
from phasegate_operator.render.identity import ClaimsUse, claims_use
from phasegate_operator.render.interface import ObjectKey, Problem
from phasegate_operator.render.objects import Data, invalid
from phasegate_operator.render.routes import DERIVED, ServicePort
from phasegate_operator.render.scripts import Shelf
from phasegate_operator.render.step_ids import identified_steps
from phasegate_operator.render.targets import Target, read_targets

MAX_SAVED_RANGES = 16_384
"""Of all platform policies' address lists, which must fit in the operator's state with the rest."""

_LAST_LIST = (
    "the last good list stays in force; a restart of the operator keeps "
    f"at most {MAX_SAVED_RANGES:,} ranges of all such lists"
)
_HARMLESS_FIELDS = frozenset(("targetRefs", "priority", "when", "response", "log", "sharedHosts"))


class Binding(Struct, frozen=True, kw_only=True):
    """All that a policy does to locations and hosts. Edits that leave it equal touch neither."""

    key: ObjectKey
    platform: bool
    targets: tuple[Target, ...]
    priority: int = 0
    usable: bool = True
    guards: bool = False
    """Whether its locations must close if it cannot be applied to them."""
    has_content: bool = False
    redirect: bool | None = None
    redirection: snapshot.Redirection | None = None
    authority: snapshot.ClientAuthority | None = None
    handshake: snapshot.Handshake | None = None
    passthrough: bool = False
    allow_passthrough: bool = False
    shared_hosts: tuple[SharedHost, ...] = ()
    early_spec: PolicySpec | None = None
    """Its spec, if it runs as early as annotations do, and so may be a copy of some."""

    @property
    def running_order(self) -> tuple[bool, int, bool, str]:
        return not self.platform, self.priority, self.key.kind != DERIVED, self.key.name


class Resolved(Struct, frozen=True, kw_only=True):
    binding: Binding
    entry: snapshot.Policy | None = None
    problems: tuple[Problem, ...] = ()
    backends: tuple[tuple[str, ServicePort], ...] = ()
    claims: ClaimsUse | None = None


class Revision:
    """One version of a policy's spec. `problems` are those found outside the spec."""

    def __init__(
        self, key: ObjectKey, data: object, problems: list[Problem], own_namespace: str
    ) -> None:
        self.key = key
        self._reading = Reading(PolicySpec, {} if data is None else data, "spec")
        self._spec = self._reading.value
        self._vital = bool(problems) or _could_refuse(data)
        self._targets = read_targets(data)
        self.platform = key.namespace == own_namespace and any(
            target.kind == "IngressClass" for target in self._targets
        )
        self._problems = problems + invalid(self._reading.mistakes)
        if self._spec and not self._problems:
            self._problems += invalid(self._misplaced(self._spec, own_namespace))
        self._refs = [
            (field, ref, ObjectKey(ref.source, key.namespace, ref.name))
            for field, ref in ([] if self._problems else self._reading.find(DataRef))
        ]
        self.scripts = self._reading.find(Script)

    def wanted(self) -> list[ObjectKey]:
        return [source for _, _, source in self._refs]

    def as_data(self) -> dict[str, Any]:
        return msgspec.json.decode(msgspec.json.encode(self._spec), type=dict[str, Any])

    def address_lists(self, secrets: Secrets) -> dict[str, bytes]:
        return {ref.id: secrets[ref.id] for _, ref in self._reading.find(NetworksRef)}

    def resolve(self, data: Data, shelf: Shelf, last_lists: Secrets | None = None) -> Resolved:
        secrets, problems, survived = self._secrets(data, (self.platform and last_lists) or {})
        vital, harmless = shelf.problems(self.scripts)
        harmless += survived
        problems += self._problems + vital
        spec, key = self._spec, self.key
        if problems or spec is None:
            binding = Binding(
                key=key,
                platform=self.platform,
                targets=self._targets,
                usable=False,
                guards=self._vital,
            )
            return Resolved(binding=binding, problems=(*problems, *harmless))
        entry = snapshot.Policy(
            namespace=key.namespace,
            # What ingress-nginx's ConfigMap sets are defaults, which tenants may change.
            platform=self.platform and key.kind != DERIVED,
            when=spec.when,
            steps=tuple(identified_steps(key.id, spec)),
            secrets=secrets,
            scripts=tuple(sorted({script.name for _, script in self.scripts})),
        )
        backends = tuple(
            (field, ServicePort(key.namespace, ref.name, _port(ref.port)))
            for field, ref in self._reading.find(ServiceRef)
        )
        return Resolved(
            binding=self._binding(spec, secrets),
            entry=entry,
            backends=backends,
            problems=tuple(harmless),
            claims=claims_use(spec, entry.platform),
        )

    def _secrets(
        self, data: Data, last_lists: Secrets
    ) -> tuple[dict[str, bytes], list[Problem], list[Problem]]:
        """The values, the problems that make them unusable, and those that `last_lists` covers."""
        secrets: dict[str, bytes] = {}
        problems, survived = [], []
        for field, ref, source in self._refs:
            if source not in data:
                problems.append(Problem("warning", "RefNotFound", field, f"{source} was not found"))
                continue
            try:
                secrets |= ref.pick(data[source])
            except KeyError as error:
                held = ", ".join(sorted(data[source])[:10]) or "none"
                message = f"{source} has no key {error}; its keys: {held}"
                problems.append(Problem("error", "InvalidRef", field, message))
            except ValueError as error:
                problem = Problem("error", "InvalidRef", field, f"{source}: {error}")
                if isinstance(ref, NetworksRef) and ref.id in last_lists:
                    secrets[ref.id] = last_lists[ref.id]
                    survived += [problem, Problem("warning", "LastGoodRevision", field, _LAST_LIST)]
                else:
                    problems.append(problem)
        if self._refs and not problems:
            mistakes = self._reading.secret_mistakes(secrets)
            problems += [Problem("error", "InvalidRef", *mistake) for mistake in mistakes]
        return secrets, problems, survived

    def _binding(self, spec: PolicySpec, secrets: Mapping[str, bytes]) -> Binding:
        tls, authority = spec.tls, None
        if check := tls and tls.client_certificate:
            authority = snapshot.ClientAuthority(
                certificates=check.pem(secrets),
                optional=check.optional,
                verify_depth=check.verify_depth,
                deny_status=check.deny_status,
                deny_location=check.deny_location,
            )
        handshake = None
        if tls and (tls.versions or tls.ciphers or not tls.prefer_server_ciphers):
            handshake = snapshot.Handshake(
                versions=tuple(tls.versions),
                ciphers=tls.ciphers,
                prefer_server_ciphers=tls.prefer_server_ciphers,
            )
        steps = (step for phase in PHASES for step in spec.steps(phase))
        return Binding(
            key=self.key,
            platform=self.platform,
            targets=self._targets,
            priority=spec.priority,
            guards=bool(authority) or any(step.is_guard for step in steps),
            has_content=spec.content is not None,
            redirect=tls.redirect if tls else None,
            redirection=_redirection(tls) if tls else None,
            authority=authority,
            handshake=handshake,
            passthrough=bool(tls and tls.passthrough),
            allow_passthrough=bool(tls and tls.allow_passthrough),
            shared_hosts=tuple(spec.shared_hosts),
            early_spec=spec if spec.priority < 0 and not self.platform else None,
        )

    def _misplaced(self, spec: PolicySpec, own_namespace: str) -> Iterator[tuple[str, str]]:
        """Fields that only the platform, or only a tenant, may use."""
        if self.platform:
            if spec.tls and spec.tls.passthrough:
                yield "spec.tls.passthrough", "needs an Ingress target; use `allowPassthrough` here"
            return
        only = f"is only for a policy in namespace {own_namespace} that targets an IngressClass"
        if spec.target_refs[0].kind == "IngressClass":
            yield "spec.targetRefs", f"only namespace {own_namespace} may target an IngressClass"
        if spec.shared_hosts:
            yield "spec.sharedHosts", only
        if spec.tls and spec.tls.allow_passthrough:
            yield "spec.tls.allowPassthrough", only


def _redirection(tls: Tls) -> snapshot.Redirection | None:
    if tls.redirect_to is None and tls.redirect_status == 308:
        return None
    to = tls.redirect_to or "https://{{ request.host }}{{ request.target }}"
    return snapshot.Redirection(to=to, status=tls.redirect_status)


def _port(port: int | str) -> int | str:
    """A port's name always holds a letter, so digits in quotes are its number."""
    number = isinstance(port, str) and port.isdecimal() and len(port) <= 5
    return int(port) if number and 0 < int(port) < 65536 else port


def _could_refuse(data: object) -> bool:
    """Whether serving without this spec, however faulty, could let through what it would not."""
    if not isinstance(data, Mapping):
        return True
    if any(value and name not in _HARMLESS_FIELDS for name, value in data.items()):
        return True
    guard_kinds = fields_of(AccessStep).keys() - fields_of(ResponseStep).keys()
    return any(
        isinstance(step, Mapping) and not guard_kinds.isdisjoint(step)
        for steps in (data.get("response"), data.get("log"))
        for step in (steps if isinstance(steps, list) else [steps])
    )

"""Reads an Ingress into the route model."""

import re
from typing import Annotated, Literal

from msgspec import Meta, Struct

from phasegate_core.paths import BadPathError
from phasegate_core.snapshot import ANY_HOST
from phasegate_core.spec.validation import closest
from phasegate_operator.render.interface import Manifest, ObjectKey, Problem
from phasegate_operator.render.nginx.prefixes import misplaced_annotations
from phasegate_operator.render.nginx.row import PREFIX
from phasegate_operator.render.objects import invalid, read, read_envelope
from phasegate_operator.render.routes import (
    HostRoutes,
    Looseness,
    Route,
    RouteSet,
    ServicePort,
    TlsOffer,
    normal_path,
    wildcard_of,
)

REQUIRE_POLICY = "phasegate.dev/require-policy"
_CLASS_ANNOTATION = "kubernetes.io/ingress.class"
_READ_LATER = (PREFIX, "phasegate.dev/")

_HOST = re.compile(r"(?=.{1,253}$)(\*\.)?[a-z0-9][a-z0-9-]*(\.[a-z0-9][a-z0-9-]*)*")
_CHALLENGE = re.compile(r"/\.well-known/acme-challenge/[A-Za-z0-9_-]+")


class _Part(Struct, frozen=True, kw_only=True, rename="camel", forbid_unknown_fields=True):
    """Nothing is required here, so that a faulty Ingress can still be closed."""


class _Port(_Part, frozen=True, kw_only=True):
    name: str = ""
    number: Annotated[int, Meta(ge=0, le=65535)] = 0


class _Service(_Part, frozen=True, kw_only=True):
    name: str = ""
    port: _Port = _Port()


class _Backend(_Part, frozen=True, kw_only=True):
    service: _Service | None = None
    resource: dict[str, str] | None = None


class _Path(_Part, frozen=True, kw_only=True):
    path: str = ""
    path_type: Literal["Exact", "Prefix", "ImplementationSpecific"] | None = None
    backend: _Backend = _Backend()


class _Http(_Part, frozen=True, kw_only=True):
    paths: list[_Path] = []


class _Rule(_Part, frozen=True, kw_only=True):
    host: str = ""
    http: _Http = _Http()


class _Tls(_Part, frozen=True, kw_only=True):
    hosts: list[str] = []
    secret_name: str = ""


class _Spec(_Part, frozen=True, kw_only=True):
    ingress_class_name: str | None = None
    default_backend: _Backend | None = None
    tls: list[_Tls] = []
    rules: list[_Rule] = []


def read_ingress(key: ObjectKey, manifest: Manifest) -> RouteSet:
    problems: list[Problem] = []
    metadata = read_envelope(manifest, problems)
    spec = read(_Spec, manifest.get("spec"), "spec", problems)
    reader = _Reader(key.namespace)
    hosts, last_resort = reader.hosts(spec)
    if not problems:  # otherwise these would repeat them, with list positions that have shifted
        problems += reader.problems
    annotations = metadata.annotations
    problems += _own_annotation_problems(annotations)
    problems += misplaced_annotations(annotations)
    # A resource backend is the one error that closes only its own route.
    fatal = (p for p in problems if p.severity == "error" and not p.field.endswith(".resource"))
    required = (name.strip() for name in annotations.get(REQUIRE_POLICY, "").split(","))
    return RouteSet(
        key=key,
        uid=metadata.uid,
        generation=metadata.generation,
        created=metadata.creation_timestamp,
        labels=metadata.labels,
        class_name=annotations.get(_CLASS_ANNOTATION) or spec.ingress_class_name or None,
        hosts=hosts,
        last_resort=last_resort,
        required_policies=tuple(filter(None, required)),
        closed=next((f"{key} cannot be applied at {problem.field}" for problem in fatal), None),
        problems=tuple(problems),
        annotations={k: v for k, v in annotations.items() if k.startswith(_READ_LATER)},
    )


def _own_annotation_problems(annotations: dict[str, str]) -> list[Problem]:
    return invalid(
        (f"metadata.annotations.{name}", f"unknown annotation; did you mean {REQUIRE_POLICY}?")
        for name in annotations
        if name != REQUIRE_POLICY
        and name.lower().startswith("phasegate")
        and closest(name.rpartition("/")[2], ["require-policy"])
    )


class _Reader:
    def __init__(self, namespace: str) -> None:
        self.namespace = namespace
        self.problems: list[Problem] = []

    def refuse(self, field: str, message: str) -> None:
        self.problems += invalid([(field, message)])

    def hosts(self, spec: _Spec) -> tuple[dict[str, HostRoutes], Route | None]:
        fields: dict[str, str] = {}
        routes: dict[str, list[Route]] = {}
        for index, rule in enumerate(spec.rules):
            field = f"spec.rules[{index}]"
            if host := self.host(rule.host, f"{field}.host") if rule.host else ANY_HOST:
                fields.setdefault(host, f"{field}.host")
                found = (
                    self.route(path, f"{field}.http.paths[{position}]")
                    for position, path in enumerate(rule.http.paths)
                )
                routes.setdefault(host, []).extend(filter(None, found))
        fallback = None
        if spec.default_backend:
            backend, closed = self.backend(spec.default_backend, "spec.defaultBackend")
            fallback = Route(
                field="spec.defaultBackend", match="fallback", backend=backend, closed=closed
            )
            if not spec.rules:
                fields[ANY_HOST] = fallback.field
        elif not spec.rules:
            self.refuse("spec", "needs `rules` or `defaultBackend`")
        ruled = set(fields)
        offers = self.tls_offers(spec.tls, fields)
        hosts = {
            host: HostRoutes(
                field=field,
                target_name=wildcard_of(host)
                if host not in ruled and wildcard_of(host) in ruled
                else host,
                routes=(*routes.get(host, ()), *([fallback] if fallback else ())),
                tls=tuple(offers.get(host, ())),
            )
            for host, field in fields.items()
        }
        return hosts, None if ANY_HOST in hosts else fallback

    def tls_offers(self, entries: list[_Tls], fields: dict[str, str]) -> dict[str, list[TlsOffer]]:
        """The offers for each host. Hosts that no rule mentions are added to `fields`."""
        ruled = list(fields)
        covered: dict[str, list[str]] = {}
        for each in ruled if entries else ():
            covered.setdefault(wildcard_of(each), []).append(each)
        offers: dict[str, list[TlsOffer]] = {}
        for index, entry in enumerate(entries):
            field = f"spec.tls[{index}]"
            name = entry.secret_name
            secret = ObjectKey("Secret", self.namespace, name) if name else None
            reach = {} if entry.hosts else dict.fromkeys(ruled, Looseness.UNNAMED)
            for position, written in enumerate(entry.hosts):
                place = f"{field}.hosts[{position}]"
                if not (host := self.host(written, place)):
                    continue
                # Many namespaces may hold one wildcard certificate. That claims only their rules.
                for under in covered.get(host, ()):
                    reach.setdefault(
                        under, Looseness.NAMED if under == host else Looseness.WILDCARD
                    )
                if host not in covered:
                    fields.setdefault(host, place)
                    reach[host] = Looseness.NAMED
            for host, looseness in reach.items():
                offer = TlsOffer(f"{field}.secretName", secret, looseness)
                offers.setdefault(host, []).append(offer)
        return offers

    def host(self, written: str, field: str) -> str | None:
        if _HOST.fullmatch(written.lower()):
            return written.lower()
        message = "is not a name such as example.com or *.example.com, with no scheme or port"
        self.refuse(field, f"{written[:300]!r} {message}")
        return None

    def route(self, rule: _Path, field: str) -> Route | None:
        if rule.path_type is None:
            self.refuse(f"{field}.pathType", "is required: Exact, Prefix or ImplementationSpecific")
        open_ended = rule.path_type == "ImplementationSpecific"
        if not rule.path.startswith("/") and (rule.path or not open_ended):
            self.refuse(f"{field}.path", "must start with /")
        exact = rule.path_type == "Exact"
        try:
            path = normal_path("/" + rule.path.removeprefix("/"), prefix=not exact)
        except BadPathError as error:
            self.refuse(f"{field}.path", str(error))
            return None
        backend, closed = self.backend(rule.backend, f"{field}.backend")
        return Route(
            field=field,
            path=path,
            match="exact" if exact else "prefix",
            written=rule.path or "/",
            open_ended=open_ended,
            backend=backend,
            closed=closed,
            challenge=(exact or open_ended) and bool(_CHALLENGE.fullmatch(rule.path)),
        )

    def backend(self, backend: _Backend, field: str) -> tuple[ServicePort | None, str | None]:
        """The Service port, or else why the route is closed."""
        service = backend.service
        if backend.resource is not None:
            message = "resource backends are not supported, so this answers 503; name a Service"
            self.problems.append(Problem("error", "Unsupported", f"{field}.resource", message))
        elif service is None or not service.name:
            self.refuse(f"{field}.service.name", "is required")
        elif bool(service.port.name) == bool(service.port.number):
            self.refuse(f"{field}.service.port", "needs exactly one of `number` and `name`")
        else:
            port = service.port.name or service.port.number
            return ServicePort(self.namespace, service.name, port), None
        return None, "its backend is not a Service port"

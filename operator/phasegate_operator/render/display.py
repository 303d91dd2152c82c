"""A whole snapshot, for people and for scripts. Neither form holds a Secret's value."""

from collections.abc import Iterator
from typing import Any

import msgspec

from phasegate_core.redaction import hide_in_spec
from phasegate_core.snapshot import ANY_HOST, UNMATCHED, Host, Location, Policy, Step, Update
from phasegate_core.spec.policy import Step as StepSpec
from phasegate_core.spec.shapes import fields_of
from phasegate_core.text import printable

_TITLES = {ANY_HOST: "any host", UNMATCHED: "unmatched requests"}


def as_json(update: Update) -> str:
    tables = {
        name: _without_bytes(msgspec.to_builtins(getattr(update, name), builtin_types=[bytes]))
        for name in ("hosts", "policies", "backends", "certificates")
    }
    tables["policies"] = hide_in_spec(tables["policies"])
    return msgspec.json.format(msgspec.json.encode(tables), indent=2).decode()


def _without_bytes(value: Any) -> Any:
    """In a snapshot, all that came from a Secret is bytes, and nothing else is."""
    if isinstance(value, dict):
        return {key: _without_bytes(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_without_bytes(item) for item in value]
    return "<redacted>" if isinstance(value, bytes) else value


def as_text(update: Update) -> str:
    names = sorted(update.hosts, key=lambda name: (name in _TITLES, name == UNMATCHED, name))
    return "\n\n".join(
        "\n".join(map(printable, _host_lines(name, host, update)))
        for name in names
        if (host := update.hosts[name])
    )


def _host_lines(name: str, host: Host, update: Update) -> Iterator[str]:
    yield _TITLES.get(name, name) + (f"  (namespace {host.owner})" if host.owner else "")
    if host.certificate:
        yield f"  certificate: Secret {host.certificate}"
    if host.client_authority:
        need = "optional" if host.client_authority.optional else "required"
        yield f"  client certificate: {need}"
    if host.passthrough:
        yield f"  TLS passthrough: {_backend_text(host.passthrough, update)}"
    for location in (*host.locations, *filter(None, [host.fallback])):
        title = "any other path" if location is host.fallback else location.path
        notes: list[str] = [] if location is host.fallback else [location.match]
        notes += [f"from {location.source}"] if location.source else []
        notes += ["HTTP redirects to HTTPS"] if location.https_redirect else []
        notes += ["HTTP-01 solver"] if location.acme_challenge else []
        yield f"  {title}" + (f"  ({', '.join(notes)})" if notes else "")
        for phase, text in _pipeline(location, update):
            yield f"    {phase:<9} {text}"


def _pipeline(location: Location, update: Update) -> Iterator[tuple[str, str]]:
    """The steps in running order, each with its phase."""
    if location.closed:
        yield "closed", f"503: {location.closed}"
        return
    if location.redirect:
        yield "redirect", f"{location.redirect.status} to {location.redirect.to}"
        return
    policies = {key: policy for key in location.policies if (policy := update.policies.get(key))}

    def steps(phase: str, keys: list[str]) -> Iterator[tuple[str, str]]:
        for key in keys:
            for step in policies[key].steps:
                if step.phase == phase:
                    yield phase, _step_text(step, key, policies[key])

    platform = [key for key, policy in policies.items() if policy.platform]
    tenants = [key for key, policy in policies.items() if not policy.platform]
    for keys in (platform, tenants):
        yield from steps("rewrite", keys)
        yield from steps("access", keys)
    yield from steps("content", list(location.content))
    if _may_reach_backend([policies[key] for key in location.content]):
        yield "content", _backend_text(location.backend, update) if location.backend else "404"
    yield from steps("response", tenants + platform)
    yield from steps("log", tenants + platform)


def _may_reach_backend(widest_first: list[Policy]) -> bool:
    """The narrowest content step that applies decides, unless the platform answers."""
    reaches = True
    content = ((p, step.spec) for p in widest_first for step in p.steps if step.phase == "content")
    for policy, spec in content:
        if "proxy" in spec:
            reaches = True
        elif not (policy.when or "when" in spec):
            if policy.platform:
                return False
            reaches = False
    return reaches


def _step_text(step: Step, key: str, policy: Policy) -> str:
    spec = hide_in_spec(step.spec)
    kind = next(name for name in spec if name not in fields_of(StepSpec))
    words = [f"{kind}: {_inline(spec[kind])}"]
    words += [f"when: {condition}" for condition in (policy.when, spec.get("when")) if condition]
    words += [f"onDeny: {_inline(spec['onDeny'])}"] if "onDeny" in spec else []
    return "  ".join([*words, f"[{key} {spec['name']}]" if "name" in spec else f"[{key}]"])


def _inline(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key}: {_inline(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(_inline, value)) + "]"
    return value if isinstance(value, str) and value else msgspec.json.encode(value).decode()


def _backend_text(key: str, update: Update) -> str:
    backend = update.backends.get(key)
    if backend is None:
        return f"Service {key} (not found)"
    shown = [f"[{h}]:{port}" if ":" in h else f"{h}:{port}" for h, port in backend.endpoints[:5]]
    shown += [f"{len(backend.endpoints) - 5} more"] if len(backend.endpoints) > 5 else []
    protocols = [name for name, used in (("HTTP/2", backend.http2), ("TLS", backend.tls)) if used]
    return f"Service {key} ({', '.join([*(shown or ['no endpoints']), *protocols])})"

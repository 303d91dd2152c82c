"""Snippets become ordinary steps. What cannot, and could guard access, closes the Ingress."""

from collections.abc import Iterator

from msgspec.structs import replace

from phasegate_operator.render.nginx import values
from phasegate_operator.render.nginx.draft import WHOLE, Draft, Scope, Slot
from phasegate_operator.render.nginx.paths import rule_paths
from phasegate_operator.render.nginx.row import field_of
from phasegate_operator.render.nginx.snippets import auth, headers, rewriting
from phasegate_operator.render.nginx.snippets.block import (
    Block,
    Snippet,
    Step,
    all_of,
    conditional,
    report_untranslated,
)
from phasegate_operator.render.nginx.snippets.directives import Walk
from phasegate_operator.render.nginx.snippets.syntax import (
    Directive,
    UntranslatedError,
    parse,
    walk,
)
from phasegate_operator.render.routes import Route

_FIREWALL = ("enable-modsecurity", "enable-owasp-core-rules", "modsecurity-snippet")
_WHOLE_HOST = Scope(host_wide="server")
_HAS_OWN_ADDRESSES = "_has_own_addresses"


def translate(draft: Draft) -> None:
    """Runs before the other annotations are read, since a snippet can add to some of them."""
    for name in _FIREWALL:
        if name in draft.given and _is_on(draft[name]):
            report_untranslated(draft, name, name, "there is no web application firewall")
    server, location = Snippet(draft, "server-snippet"), Snippet(draft, "configuration-snippet")
    trees = {snippet: _parse(snippet) for snippet in (server, location)}
    for directive in (each for tree in trees.values() for each in walk(tree)):
        if directive.name in ("set", "auth_request_set") and directive.args:
            name = directive.args[0].removeprefix("$")
            if rewriting.is_settable(name):
                draft.names.setdefault(name, rewriting.stored(name))
    if not any(trees.values()):
        return
    on_server = Walk(Block(server), trees[server])
    in_location = Walk(Block(location, groups=_groups_of_rule(draft)), trees[location])
    _apply_addresses(draft, on_server, in_location)
    _borrow_headers(location, in_location.first_upstream)
    _refuse_hidden_headers(server, location)
    _emit(server, "rewrite.server-snippet", _WHOLE_HOST)
    _emit(location, "rewrite.snippet", WHOLE)
    _route(server, location)
    draft.rewriting_goes_on = location.not_stopped


def finish(draft: Draft) -> None:
    """Runs last, to change the steps that other annotations have made."""
    if draft.rewriting_goes_on:
        for step in (*draft.steps("rewrite.redirect"), *draft.steps("rewrite.path")):
            step["when"] = all_of(draft.rewriting_goes_on, step.get("when"))
    for step, is_alternative in _calls(draft):
        snippet = Snippet(draft, "auth-snippet")
        auth.amend(Block(snippet), _parse(snippet), step, is_alternative=is_alternative)


def _is_on(value: str) -> bool:
    try:
        return values.boolean(value)
    except ValueError:
        return True


def _parse(snippet: Snippet) -> list[Directive]:
    name = snippet.annotation
    try:
        return parse(text) if (text := snippet.draft[name]) else []
    except UntranslatedError as error:
        report_untranslated(snippet.draft, name, name, str(error))
        return []


def _groups_of_rule(draft: Draft) -> dict[str, str]:
    """`$1` to `$9`, where they are the same for every rule."""
    paths = rule_paths(draft)
    if len(paths) != 1 or not (draft.given.get("use-regex") or draft.given.get("rewrite-target")):
        return {}
    try:
        return rewriting.groups_of("request.originalPath", f"(?i)^{paths[0]}")
    except ValueError:  # the location closes anyway
        return {}


def _apply_addresses(draft: Draft, on_server: Walk, in_location: Walk) -> None:
    """A location's rules follow those of the annotations. Only with none has it the server's."""
    if satisfy := in_location.satisfy or on_server.satisfy:
        draft.given.setdefault("satisfy", satisfy)
    is_any = draft.given.get("satisfy") == "any"
    allow, deny = "allowlist-source-range", "denylist-source-range"
    has_own = bool(in_location.addresses or draft[allow] or draft[deny])
    if lists := on_server.addresses.as_step():
        step: Step = {"ip": lists}
        if has_own or is_any:
            step = conditional(step, f"!has(vars.{_HAS_OWN_ADDRESSES})")
            mark = {"set": {_HAS_OWN_ADDRESSES: "true"}}
            draft.step("server-snippet", "rewrite.server-snippet", mark)
        draft.step("server-snippet", "access.auth", step, _WHOLE_HOST)
    rules = on_server.addresses if is_any and not has_own else in_location.addresses
    if not rules or draft[allow]:  # an allow list ends in `deny all`, so nothing after it counts
        return
    lists = rules.as_step()
    has_auth = draft.given.get("auth-url") or draft.given.get("auth-type")
    if allowed := rules.allowed if is_any and has_auth else lists.get("allow"):
        draft.given[allow] = allowed
    if denied := [*(draft[deny] or ()), *lists.get("deny", ())]:
        draft.given[deny] = denied


def _borrow_headers(snippet: Snippet, position: int) -> None:
    """`auth_request_set` reads headers of the approval, which reach it by way of the request."""
    if not snippet.borrowed_headers:
        return
    draft = snippet.draft
    copied = draft["auth-response-headers"] or []
    listed = {name.lower() for name in copied}
    if extra := [name for name in dict.fromkeys(snippet.borrowed_headers) if name not in listed]:
        draft.given["auth-response-headers"] = [*copied, *extra]
        snippet.upstream.insert(position, {"headers": {"remove": extra}})


def _refuse_hidden_headers(server: Snippet, location: Snippet) -> None:
    """A header that a step sets is dropped on arrival, so a test of it would never fire."""
    read = server.headers_read | location.headers_read
    for snippet in (server, location):
        for name in sorted(read & snippet.headers_set.keys()):
            with snippet.attempt(snippet.headers_set[name]):
                raise UntranslatedError(f"sets {name}, so the client's own cannot be read")


def _emit(snippet: Snippet, slot: Slot, scope: Scope) -> None:
    placed: tuple[tuple[Slot, list[Step]], ...] = (
        (slot, snippet.rewrite),
        ("access.snippet", snippet.upstream),
        ("response.snippet", snippet.response),
        ("log.all", snippet.log),
    )
    for where, steps in placed:
        for step in headers.merged(steps):
            snippet.draft.step(snippet.annotation, where, step, scope)


def _route(server: Snippet, location: Snippet) -> None:
    routes = server.draft.routes
    reroutes = next((each.annotation for each in (server, location) if each.reroutes), None)
    hosts = routes.hosts
    if server.rewrite:  # the server's directives also answer for paths that no rule has
        field = field_of(server.annotation)
        rest = Route(field=field, match="fallback", backend=None, yields=True)
        hosts = {name: replace(host, routes=(*host.routes, rest)) for name, host in hosts.items()}
    server.draft.routes = replace(routes, hosts=hosts, reroutes=reroutes and field_of(reroutes))


def _calls(draft: Draft) -> Iterator[tuple[Step, bool]]:
    """Each `externalAuth` step, and whether it is one of an `anyOf`."""
    for step in draft.steps("access.auth") if "auth-snippet" in draft.given else ():
        for each in step.get("anyOf", [step]):
            if "externalAuth" in each:
                yield each, each is not step

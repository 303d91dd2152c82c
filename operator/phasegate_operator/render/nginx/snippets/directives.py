"""Walks a snippet's blocks, and puts each directive's steps where nginx would run them."""

import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

from msgspec.structs import replace

from phasegate_operator.render.nginx.paths import has_patterns, rule_paths
from phasegate_operator.render.nginx.snippets import headers, rewriting
from phasegate_operator.render.nginx.snippets.addresses import AddressRules
from phasegate_operator.render.nginx.snippets.block import Block, Step, all_of, conditional
from phasegate_operator.render.nginx.snippets.syntax import Directive, UntranslatedError, walk
from phasegate_operator.render.nginx.variables import quoted

_IN_ORDER = {
    "set": rewriting.set_variable,
    "return": rewriting.answer,
    "rewrite": rewriting.rewrite,
    "break": rewriting.stop,
}
# Each gives steps to one stage. The stages run in this order, whatever the order of the text.
_STAGED: dict[str, tuple[str, Callable[[Block, Directive], list[Step]]]] = {
    "more_set_input_headers": ("input", headers.more_headers),
    "more_clear_input_headers": ("input", headers.more_headers),
    "auth_request_set": ("auth", headers.auth_request_set),
    "proxy_set_header": ("upstream", headers.proxy_header),
    "grpc_set_header": ("upstream", headers.proxy_header),
    "proxy_hide_header": ("hide", headers.hide_header),
    "more_set_headers": ("more", headers.more_headers),
    "more_clear_headers": ("more", headers.more_headers),
    "expires": ("expires", headers.expires),
    "add_header": ("add", headers.add_header),
}
_NOT_NEEDED = re.compile(
    r"(proxy|grpc)_(buffers|buffer_size|busy_buffers_size|max_temp_file_size|socket_keepalive)"
    r"|(client_(body|header)_buffer_size|large_client_header_buffers|http2_max_(field|header)_size)"
    r"|proxy_(http_version|cache_bypass|no_cache|pass_header|headers_hash_\w+)|default_type"
    r"|tcp_no(delay|push)|sendfile|log_not_found|server_tokens|chunked_transfer_encoding"
)
_HARMLESS = re.compile(
    r"(gzip|brotli|keepalive)(_\w+)?|(proxy|grpc)_(connect|read|send)_timeout|(access|error)_log"
    r"|(send|client_body|client_header)_timeout|proxy_(request_)?buffering|rewrite_log|charset"
    r"|(underscores_in|ignore_invalid)_headers|client_max_body_size|(absolute|port_in)_redirect"
    r"|limit_(req|conn)_(status|log_level)"
)
"""These cannot guard access."""
_OVERRIDDEN = re.compile(r"proxy_|client_max_body_size|port_in_redirect")
_ALREADY_SO = (("proxy_cache", "off"), ("proxy_intercept_errors", "off"), ("modsecurity", "off"))
_AS_ANNOTATIONS = {
    "proxy_cookie_domain": ("proxy-cookie-domain",),
    "proxy_cookie_path": ("proxy-cookie-path",),
    "proxy_redirect": ("proxy-redirect-from", "proxy-redirect-to"),
}
_LUA = re.compile(r"(\w+)_by_lua(_block|_file)?")
_HOOKS = {
    "init": "`init`",
    "init_worker": "`init`",
    "set": "`rewrite`, setting ctx.vars,",
    "rewrite": "`rewrite`",
    "server_rewrite": "`rewrite`",
    "access": "`access`",
    "content": "`content`",
    "header_filter": "`response`",
    "body_filter": "`content`, with ctx.backend.fetch(),",
    "log": "`log`",
}
_MEDIA_TYPES = {"txt": "text/plain", "json": "application/json", "xml": "text/xml"}
_MODIFIERS = ("=", "^~", "~*", "~")


class _Staged(NamedTuple):
    stage: str
    step: Step
    block: Block


class Walk:
    """Fills the snippet of `top`. `addresses` and `satisfy` are left to the caller."""

    def __init__(self, top: Block, directives: list[Directive]) -> None:
        self._snippet = snippet = top.snippet
        self._staged: list[_Staged] = []
        self._blocks = 0
        inner = (each for outer in directives for each in walk(outer.block or []))
        self._tracks_blocks = any(each.name in _STAGED for each in inner)
        self.addresses = AddressRules()
        self.satisfy: str | None = None
        locations = [each for each in directives if each.name == "location"]
        top = _with_default_type(top, directives)
        # A location is chosen after the server's directives have run, but before its parent's.
        if not snippet.is_server:
            self._locations(top, locations)
        self._walk(top, [each for each in directives if each.name != "location"], self.addresses)
        if snippet.is_server:
            snippet.not_stopped = None
            self._locations(top, locations)
        snippet.rewrite += self._steps("input")
        snippet.upstream += self._steps("auth")
        self.first_upstream = len(snippet.upstream)
        snippet.upstream += self._steps("upstream")
        for stage in ("hide", "more", "expires", "add"):
            snippet.response += self._steps(stage)

    def _walk(self, block: Block, directives: list[Directive], addresses: AddressRules) -> bool:
        """Whether all of them were translated."""
        translated = 0
        for directive in directives:
            with self._snippet.attempt(directive):
                self._translate(block, directive, addresses)
                translated += 1
        return translated == len(directives)

    def _translate(self, block: Block, directive: Directive, addresses: AddressRules) -> None:
        name = directive.name
        if lua := _LUA.fullmatch(name):
            hook = _HOOKS.get(lua[1])
            raise UntranslatedError(
                f"is Lua; a script's {hook} hook replaces it" if hook else "is Lua, with no hook"
            )
        if name == "if" and block.kind != "if" and directive.block is not None:
            self._if(block, directive, directive.block)
        elif directive.block is not None:
            raise UntranslatedError("is not translated here")
        elif name in _IN_ORDER:
            _IN_ORDER[name](block, directive)
        elif name in _STAGED:
            stage, translate = _STAGED[name]
            self._staged += (_Staged(stage, step, block) for step in translate(block, directive))
        elif name in ("allow", "deny") and block.kind != "if":
            addresses.add(directive)
        elif name == "satisfy" and block.kind == "top" and directive.args in (("any",), ("all",)):
            self.satisfy = directive.args[0]
        elif name == "internal" and block.kind == "location":
            pass
        elif name in _AS_ANNOTATIONS and block.kind == "top":
            self._as_annotations(directive)
        elif (name, *directive.args) == ("access_log", "off"):
            self._snippet.log.append(conditional({"silence": True}, block.when))
        elif _NOT_NEEDED.fullmatch(name) or (name, *directive.args) in _ALREADY_SO:
            directive.refuse_swallowed()
        elif _HARMLESS.fullmatch(name):
            directive.refuse_swallowed()
            # ingress-nginx sets these in each location, which overrides the server's.
            if not (self._snippet.is_server and block.kind == "top" and _OVERRIDDEN.match(name)):
                self._snippet.warn(directive, "has no effect")
        else:
            raise UntranslatedError("is not translated")

    def _as_annotations(self, directive: Directive) -> None:
        directive.expect(1, 2)
        if self._snippet.is_server or directive.args in (("off",), ("default",)):
            return  # overridden in each location, or so already
        old, new = directive.expect(2)
        given = self._snippet.draft.given
        names = _AS_ANNOTATIONS[directive.name]
        if names[0] in given or old.startswith("~") or "$" in old:
            raise UntranslatedError("is translated only once, and for plain text")
        given.update(zip(names, [old, new] if len(names) == 2 else [[old, new]], strict=True))

    def _if(self, parent: Block, directive: Directive, body: list[Directive]) -> None:
        statuses = (each.args[0] for each in body if each.name == "return" and each.args)
        refuses = any(status.startswith(("4", "5")) for status in statuses)
        test, inner = rewriting.condition(parent, directive, either_target="||" if refuses else "")
        for name, source in inner.groups.items():
            if not name.isdigit() and inner is not parent:
                self._snippet.draft.names[name] = rewriting.stored(name)
                parent.run(rewriting.assignment(f"${name}", source), test)
        inner = replace(inner, kind="if")
        if len(body) == 1 and body[0].name in ("return", "set") and not self._tracks_blocks:
            inner = replace(inner, when=all_of(parent.when, test))
        else:
            inner = self._enter(parent, inner, test)
        self._walk(inner, body, AddressRules())

    def _enter(self, parent: Block, block: Block, test: str) -> Block:
        """Settle `test` now, since the block's own directives may change what it reads."""
        self._blocks += 1
        last_block = self._snippet.variable("block")
        name = f"{last_block}_{self._blocks}"
        parent.run({"set": {name: "true", last_block: str(self._blocks)}}, test)
        return replace(block, when=f"has(vars.{name})", number=self._blocks)

    def _locations(self, parent: Block, directives: list[Directive]) -> None:
        read = []
        for directive in directives:
            with self._snippet.attempt(directive):
                read.append((*_read_location(directive), directive))
        draft = self._snippet.draft
        prefixes = [path for modifier, path, _ in read if modifier in ("", "^~")]
        prefixes += [] if has_patterns(draft.routes) else rule_paths(draft)
        # Each one answers, so the order of the steps is the order in which nginx chooses.
        for modifier, path, directive in sorted(read, key=lambda each: _rank(each[0])):
            with self._snippet.attempt(directive):
                self._location(parent, modifier, path, directive, prefixes)

    def _location(
        self, parent: Block, modifier: str, path: str, directive: Directive, prefixes: list[str]
    ) -> None:
        groups: dict[str, str] = {}
        if modifier == "=":
            test = f"request.path == {quoted(path)}"
        elif modifier.startswith("~"):
            regex = "(?i)" * (modifier == "~*") + path
            groups = rewriting.groups_of("request.path", regex)
            test = f"request.path.matchesPattern({quoted(regex)})"
        else:
            longer = (other for other in prefixes if other.startswith(path) and other != path)
            test = " && !".join(f"request.path.startsWith({quoted(p)})" for p in (path, *longer))
        body = directive.block or []
        block = self._enter(parent, replace(parent, kind="location", groups=groups), test)
        block = _with_default_type(block, body)
        if by_extension := _MEDIA_TYPES.get(path.rstrip("$").rpartition(".")[2]):
            block = replace(block, media_type=by_extension)
        if any(each.name == "internal" for each in body):
            block.run({"respond": {"status": 404}})
        addresses = AddressRules()
        is_whole = self._walk(block, body, addresses)
        if any(each.name == "return" for each in body):
            return
        if lists := addresses.as_step():
            block.run({"ip": lists})
        # With no `proxy_pass`, nginx looks for a file. With one, the Ingress backend is the best
        # stand-in, should the owner choose to serve without it.
        if is_whole:
            block.run({"respond": {"status": 404}})

    def _steps(self, stage: str) -> Iterator[Step]:
        """nginx takes a stage's directives from the last block that it entered, and its parent."""
        staged = [each for each in self._staged if each.stage == stage]
        last_block = f"vars.?{self._snippet.variable('block')}.orValue(0)"
        with_own = sorted({each.block.number for each in staged} - {0})
        for _, step, block in sorted(staged, key=lambda each: each.block.number):
            applies = None
            if block.number:
                applies = f"{last_block} == {block.number}"
            elif with_own and stage in ("add", "expires"):  # a block with its own inherits none
                applies = f"!({last_block} in {with_own})"
            own_condition = step.pop("when", None)
            yield conditional(step, applies, own_condition)


def _with_default_type(block: Block, directives: list[Directive]) -> Block:
    types = [each.args[0] for each in directives if each.name == "default_type" and each.args]
    return replace(block, media_type=types[-1]) if types else block


def _read_location(directive: Directive) -> tuple[str, str]:
    written = "".join(directive.expect(1, 2))
    modifier = next((each for each in _MODIFIERS if written.startswith(each)), "")
    if directive.block is None or written.startswith("@"):
        raise UntranslatedError("is translated only with a path and a block")
    return modifier, written.removeprefix(modifier)


def _rank(modifier: str) -> int:
    """An exact path, a prefix that outranks patterns, patterns, and then other prefixes."""
    return {"=": 0, "^~": 1, "": 3}.get(modifier, 2)

"""Settings of the steps that only the rewrite phase has."""

import re
from collections.abc import Iterator
from typing import Annotated, ClassVar, Literal

from phasegate_core.patterns import compile_pattern
from phasegate_core.spec.fields import Regex, Spec, Template, doc
from phasegate_core.spec.steps import Respond

split_replacement = re.compile(r"(\{\{.*?\}\}|\$[0-9])", re.DOTALL).split
"""Plain text at the even positions; `$N` or a `{{ hole }}` at the odd ones."""


class PathRewrite(Spec, frozen=True, kw_only=True):
    """Changes the path sent to the backend. The request is not routed again."""

    prefix: Annotated[str | None, doc("Leading whole segments to replace with `to`.")] = None
    regex: Annotated[Regex | None, doc("If this matches, `to` replaces the whole path.")] = None
    to: Annotated[
        Template, doc("The replacement. After `regex`, a template where $1 to $9 are its groups.")
    ]
    query: Annotated[
        Template | None, doc("After `regex`: arguments to put first, written like `to`.")
    ] = None
    keep_query: Annotated[bool, doc("After `regex`: whether the request's arguments stay.")] = True
    redirect: Annotated[
        Literal[301, 302, 303, 307, 308] | None,
        doc("After `regex`: redirects there with this status instead. `to` may then be a URL."),
    ] = None

    def problems(self) -> Iterator[tuple[str, str]]:
        if (self.prefix is None) == (self.regex is None):
            yield "", "needs exactly one of `prefix` and `regex`"
        elif self.regex is not None:
            groups = compile_pattern(self.regex).groups
            for field, text in (("to", self.to), ("query", self.query or "")):
                marks = split_replacement(text)[1::2]
                if any(mark[0] == "$" and int(mark[1]) > groups for mark in marks):
                    yield field, f"names a group that `regex` lacks; it has {groups}"
                if other := _other_reference(self.regex, "x".join(split_replacement(text)[::2])):
                    yield field, f"{other} would be sent as it is; write a group as $1 to $9"
        elif not (self.prefix or "").startswith("/"):
            yield "prefix", "must start with /"
        elif "*" in (self.prefix or "") or re.search(r"\$[0-9]", self.to):
            yield "", "`prefix` keeps the rest of the path; wildcards and groups need `regex`"
        elif self.query is not None or self.redirect or not self.keep_query or "{{" in self.to:
            yield "", "templates, `query`, `keepQuery` and `redirect` need `regex`"
        if self.redirect:
            return
        if not self.to.startswith(("/", "$", "{{") if self.regex else "/"):
            yield "to", "must start with /"
        plain = "x".join(split_replacement(self.to)[::2])
        if "?" in plain or "#" in plain:
            yield "to", "cannot hold ? or #; change the query with `query`"
        if {".", ".."} & set(plain.split("/")):
            yield "to", "cannot hold a . or .. segment"


def _other_reference(regex: str, text: str) -> str | None:
    """A group of `regex`, as sed, Python or nginx would name it."""
    named = "".join(rf"|\$\{{?{name}\b\}}?" for name in compile_pattern(regex).names)
    found = re.search(rf"\\[0-9]|\\g<\w+>|\$\{{[0-9]\}}{named}", text)
    return found[0] if found else None


class EarlyAnswer(Respond, frozen=True, kw_only=True):
    """Answers at once, so that no later rewrite or access step runs."""

    guard: ClassVar[bool] = True

"""A snippet, or a block within one, while it is being translated."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, Literal

from msgspec import Struct

from phasegate_operator.render.nginx import variables
from phasegate_operator.render.nginx.draft import Draft
from phasegate_operator.render.nginx.snippets.syntax import Directive, UntranslatedError

ACKNOWLEDGEMENT = "phasegate.dev/ignore-untranslated"

Step = dict[str, Any]


def is_acknowledged(draft: Draft, *names: str) -> bool:
    listed = re.findall(r"[^,\s]+", draft.routes.annotations.get(ACKNOWLEDGEMENT, ""))
    return not {"true", *names}.isdisjoint(listed)


def report_untranslated(draft: Draft, annotation: str, subject: str, why: str) -> None:
    """Close the Ingress, unless its owner has accepted the loss of `subject`."""
    if is_acknowledged(draft, annotation, subject):
        draft.warn(annotation, f"{why}; left out, as {ACKNOWLEDGEMENT} allows")
    else:
        advice = f"to serve without it, add the annotation `{ACKNOWLEDGEMENT}: {subject}`"
        draft.close(annotation, f"{why}. It could guard access, so this is closed; {advice}")


def all_of(*conditions: str | None) -> str | None:
    return " && ".join(filter(None, conditions)) or None


def conditional(step: Step, *conditions: str | None) -> Step:
    when = all_of(*conditions)
    return {"when": when, **step} if when else step


class Snippet:
    """One annotation's text, and the steps made of it so far."""

    def __init__(self, draft: Draft, annotation: str) -> None:
        self.draft = draft
        self.annotation = annotation
        self.is_server = annotation == "server-snippet"
        self.rewrite: list[Step] = []
        self.upstream: list[Step] = []
        """Changes to the request once it has been admitted."""
        self.response: list[Step] = []
        self.log: list[Step] = []
        self.not_stopped: str | None = None
        """Holds until a `break` ends the rewrite directives. None while there has been none."""
        self.reroutes = False
        """nginx would choose the location again after one of its rewrites."""
        self.headers_set: dict[str, Directive] = {}
        self.headers_read: set[str] = set()
        self.borrowed_headers: list[str] = []
        """Those that `auth_request_set` takes from the answer of `auth-url`."""

    def variable(self, purpose: str) -> str:
        """A name in `vars` that neither the user's `set` nor the other snippet can have."""
        return f"_{self.annotation.partition('-')[0]}_{purpose}"

    @contextmanager
    def attempt(self, directive: Directive) -> Iterator[None]:
        try:
            yield
        except ValueError as error:  # also a bad pattern, address or variable
            name = directive.name[:50]
            cause = error if isinstance(error, UntranslatedError) else f"is not translated: {error}"
            why = f"line {directive.line}: `{name}` {cause}"
            report_untranslated(self.draft, self.annotation, name, why)

    def differs(self, directive: Directive, how: str) -> None:
        self.draft.differs(self.annotation, f"line {directive.line}: `{directive.name}` {how}")

    def warn(self, directive: Directive, why: str) -> None:
        self.draft.warn(self.annotation, f"line {directive.line}: `{directive.name}` {why}")


class Block(Struct, frozen=True):
    snippet: Snippet
    kind: Literal["top", "if", "location"] = "top"
    when: str | None = None
    groups: Mapping[str, str] = {}
    """The expression for each of `$1` to `$9`."""
    media_type: str = "text/html"
    number: int = 0
    """Counts the blocks within a snippet, from 1."""

    def run(self, step: Step, condition: str | None = None) -> None:
        """Add a step for one of the directives that nginx runs in the order written."""
        snippet = self.snippet
        snippet.rewrite.append(conditional(step, self.when, snippet.not_stopped, condition))

    def template(self, text: str, *, own_groups: bool = False) -> str:
        names = self.snippet.draft.names if own_groups else self._names()
        self._note_reading(text)
        return variables.template(text, names, groups=own_groups)

    def expression(self, text: str, **instead: str) -> str:
        self._note_reading(text)
        return variables.expression(text, self._names() | instead)

    def _names(self) -> dict[str, str]:
        return {**self.snippet.draft.names, **self.groups}

    def _note_reading(self, text: str) -> None:
        names = re.findall(r"\$\{?http_(\w+)", text.lower())
        self.snippet.headers_read.update(name.replace("_", "-") for name in names)

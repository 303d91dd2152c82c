"""Settings of the steps that change, check or answer a request."""

from collections.abc import Iterator
from typing import Annotated, Literal

from msgspec import Meta

from phasegate_core.spec.fields import (
    HeaderName,
    HeaderValue,
    Name,
    Spec,
    Status,
    Template,
    doc,
)


class QueryRewrite(Spec, frozen=True, kw_only=True):
    """Changes query arguments, in the order alias, set, remove. The rest pass unchanged."""

    alias: Annotated[
        dict[Name, Name], doc("Copies each argument to a second name, if that one is absent.")
    ] = {}
    set: Annotated[dict[Name, Template], doc("Replaces arguments. Values are templates.")] = {}
    remove: Annotated[list[Name], doc("Arguments to drop.")] = []


class HeaderChanges(Spec, frozen=True, kw_only=True):
    """Changes headers, in the order remove, set, add."""

    set: Annotated[
        dict[HeaderName, HeaderValue],
        doc("Replaces headers. Values are templates; one with no value leaves the header out."),
    ] = {}
    add: Annotated[dict[HeaderName, HeaderValue], doc("Adds headers beside existing ones.")] = {}
    remove: Annotated[list[HeaderName], doc("Headers to drop.")] = []
    remove_underscored: Annotated[bool, doc("Also drop those with `_` in their name.")] = False

    def problems(self) -> Iterator[tuple[str, str]]:
        for field, names in (("add", self.add), ("remove", self.remove)):
            if any(name.lower() == "host" for name in names):
                yield field, "a request has exactly one Host; use `set`"


class Redirect(Spec, frozen=True, kw_only=True):
    """Answers with a redirect."""

    to: Annotated[HeaderValue, doc("The new location, as a template.")]
    status: Annotated[Literal[301, 302, 303, 307, 308], doc("The redirect's status.")] = 302
    keep_query: Annotated[bool, doc("Add the request's query to the location.")] = False


class Respond(Spec, frozen=True, kw_only=True):
    """Answers without calling a backend."""

    status: Annotated[Status, doc("The response's status.")] = 200
    headers: Annotated[dict[HeaderName, HeaderValue], doc("Its headers, as templates.")] = {}
    body: Annotated[str, doc("Its body, as plain text unless Content-Type says otherwise.")] = ""

    def problems(self) -> Iterator[tuple[str, str]]:
        if self.body and self.status in (204, 205, 304):
            yield "body", f"a {self.status} response cannot have one"


class OnDeny(Spec, frozen=True, kw_only=True):
    """Changes the answer that a guard gives when it refuses."""

    status: Annotated[Status | None, doc("Replaces the status.")] = None
    headers: Annotated[dict[HeaderName, HeaderValue], doc("Headers to set, as templates.")] = {}
    body: Annotated[str | None, doc("Replaces the body.")] = None


class Compress(Spec, frozen=True, kw_only=True):
    """Compresses the body for clients that accept it. Event streams and gRPC are left alone."""

    encodings: Annotated[
        list[Literal["zstd", "br", "gzip"]],
        doc("Encodings on offer, preferred first. By default zstd, br and gzip."),
    ] = []
    types: Annotated[
        list[Name],
        doc("Media types; `*` matches any text. By default text, JSON, JavaScript, XML and Wasm."),
    ] = []
    min_size: Annotated[int, Meta(ge=0), doc("Shorter bodies are not compressed.")] = 256

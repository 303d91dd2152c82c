"""`phasegate explain`: the request from its options, and the answer to the terminal."""

import re
from ipaddress import ip_address
from typing import Any

import typer
from msgspec import json

from phasegate_cli.options.common import Format
from phasegate_cli.options.values import parsed
from phasegate_cli.views import explanation_text
from phasegate_cli.views.terminal import fail, print_json, print_lines
from phasegate_core.explanation import Explain, Explanation

_URL = re.compile(
    r"(?:(?P<scheme>(?i:https?))://)?(?P<host>[^/?#@\s]+(?<!:))(?P<target>[/?][^#\0- \x7f]*)?(#.*)?"
)
_TOKEN = r"[!#$%&'*+.^_`|~0-9A-Za-z-]+"


def read_question(
    url: str,
    method: str | None,
    header_lines: list[str],
    data: str,
    client: str,
    backend_status: int,
    assume: str | None,
) -> Explain:
    if not (parts := _URL.fullmatch(url)):
        cause = "it must look like https://example.com/path?query, with no blank or user name"
        raise typer.BadParameter(cause, param_hint="URL")
    body = _bytes(data)
    headers = [("Host", parts["host"]), *([("Content-Length", str(len(body)))] if body else [])]
    given = [parsed("header", _header, text) for text in header_lines]
    names = {name.lower() for name, _ in given}
    headers = [pair for pair in headers if pair[0].lower() not in names] + given
    return Explain(
        method=parsed("request", _method, method or ("POST" if body else "GET")),
        scheme=(parts["scheme"] or "http").lower(),
        target=b"/" + _bytes(parts["target"] or "").removeprefix(b"/"),
        headers=_bytes("".join(f"\r\n{name}: {value}" for name, value in headers)),
        body=body,
        client=str(parsed("client", ip_address, client)),
        backend_status=backend_status,
        claims=None if assume is None else parsed("assume", _claims, assume),
    )


def show(explanation: Explanation, output: Format, expected: int | None, *, assumes: bool) -> None:
    """Then exits 1 unless the client would get the status that is `expected`, if one is."""
    if output is Format.JSON:
        print_json(explanation)
    else:
        print_lines(explanation_text.lines(explanation))
    if expected is None:
        return
    if not (explanation.certain or assumes):
        steps = ", ".join(step.id for step in explanation.steps if step.verdict == "notEvaluated")
        fail(f"the status depends on {steps}, which was not evaluated; --assume '{{}}' passes it")
    if explanation.status != expected:
        fail(f"expected {expected}, but the client would get {explanation.status}")


def _bytes(argument: str) -> bytes:
    return argument.encode(errors="surrogateescape")


def _method(text: str) -> str:
    if not re.fullmatch(_TOKEN, text):
        raise ValueError(f"{text!r} is not a method")
    return text


def _header(text: str) -> tuple[str, str]:
    if not (found := re.fullmatch(rf"({_TOKEN}):([^\r\n]*)", text.strip())):
        raise ValueError("a header is one line such as 'Accept: text/html'")  # it may hold a token
    return found[1], found[2].strip()


def _claims(text: str) -> dict[str, Any]:
    return json.decode(text, type=dict[str, Any])

"""`phasegate explain`: which rule takes a request, and what each step does to it."""

import re
from ipaddress import ip_address
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from phasegate_cli.options.common import Format, IngressClass, Output
from phasegate_cli.options.nginx import NginxOptions, with_nginx_options
from phasegate_cli.options.target import Target, with_target_options
from phasegate_cli.options.values import fail, parsed

if TYPE_CHECKING:
    from phasegate_core.explanation import Explain, Explanation

_URL = re.compile(
    r"(?:(?P<scheme>(?i:https?))://)?(?P<host>[^/?#@\s]+(?<!:))(?P<target>[/?][^#\0- \x7f]*)?(#.*)?"
)
_TOKEN = r"[!#$%&'*+.^_`|~0-9A-Za-z-]+"


def _option(*names: str, about: str, metavar: str | None = None, **more: Any) -> Any:
    return typer.Option(*names, help=about, metavar=metavar, **more)


@with_nginx_options
@with_target_options
def explain(
    url: Annotated[str, typer.Argument(help="As for curl: https://example.com/path?query")],
    method: Annotated[
        str | None, _option("-X", "--request", about="GET, or POST with --data.", metavar="METHOD")
    ] = None,
    header: Annotated[
        list[str] | None, _option("-H", "--header", about="Repeatable.", metavar="'NAME: VALUE'")
    ] = None,
    data: Annotated[str, _option("-d", "--data", about="The request's body.")] = "",
    client: Annotated[str, _option(about="The client's address.", metavar="IP")] = "127.0.0.1",
    file: Annotated[
        list[Path] | None,
        _option(
            "-f",
            "--file",
            about="Use these manifests, and no running gateway. Repeatable.",
            readable=False,
        ),
    ] = None,
    output: Output = Format.TEXT,
    expect_status: Annotated[
        int | None, _option(about="Exit 1 unless the client would get this.", min=100, max=599)
    ] = None,
    backend_status: Annotated[
        int, _option(about="What the backend is taken to answer.", min=200, max=599)
    ] = 200,
    assume: Annotated[
        str | None,
        _option(
            about="Take it that steps which cannot be evaluated pass, and set these claims.",
            metavar="JSON",
        ),
    ] = None,
    backend: Annotated[
        list[str] | None,
        _option(about="With -f: an address for a Service.", metavar="[NS/]SERVICE=HOST:PORT"),
    ] = None,
    ingress_class: IngressClass = None,
    *,
    nginx: NginxOptions,
    target: Target,
) -> None:
    """Show which rule takes a request and what each step does. Spends and calls nothing."""
    from msgspec import json

    from phasegate_cli.views import explanation_text, terminal
    from phasegate_core.explanation import Explain

    if not (parts := _URL.fullmatch(url)):
        cause = "it must look like https://example.com/path?query, with no blank or user name"
        raise typer.BadParameter(cause, param_hint="URL")
    body = _bytes(data)
    headers = [("Host", parts["host"]), *([("Content-Length", str(len(body)))] if body else [])]
    given = [parsed("header", _header, text) for text in header or ()]
    names = {name.lower() for name, _ in given}
    headers = [pair for pair in headers if pair[0].lower() not in names] + given
    question = Explain(
        method=parsed("request", _method, method or ("POST" if body else "GET")),
        scheme=(parts["scheme"] or "http").lower(),
        target=b"/" + _bytes(parts["target"] or "").removeprefix(b"/"),
        headers=_bytes("".join(f"\r\n{name}: {value}" for name, value in headers)),
        body=body,
        client=str(parsed("client", ip_address, client)),
        backend_status=backend_status,
        claims=None if assume is None else parsed("assume", _claims, assume),
    )
    if file:
        from phasegate_cli.commands.explain_files import explain_files

        if target.admin or target.context or target.release or target.pod:
            raise typer.BadParameter("cannot go with a running gateway's options", param_hint="-f")
        namespace = target.namespace or "phasegate"
        explanation = explain_files(
            question, file, backend or [], ingress_class, namespace, nginx.settings()
        )
    elif backend or ingress_class:
        raise typer.BadParameter("is needed by --backend and --ingress-class", param_hint="-f")
    else:
        explanation = _ask(question, target)
    if output is Format.JSON:
        terminal.print_json(json.encode(explanation))
    else:
        terminal.print_lines(explanation_text.lines(explanation))
    if expect_status is not None:
        _expect(expect_status, explanation, assumes=assume is not None)


def _ask(question: "Explain", target: Target) -> "Explanation":
    from phasegate_cli.live.link import find_gateway, reporting_errors
    from phasegate_core.explanation import Explanation

    with reporting_errors():
        link = find_gateway(target)
        report = link.ask(question)
    if not report.proxies:
        fail(f"no proxy is connected to {link.name}")
    proxy, answer = report.proxies.popitem()
    if not isinstance(answer, Explanation):
        fail(f"proxy {proxy} cannot explain it: {getattr(answer, 'message', answer)}")
    answer.keep_relevant(report.problems)
    lag = f", though {report.version} is out" if answer.version < report.version else ""
    answer.assumptions.append(f"Proxy {proxy} answered, with configuration {answer.version}{lag}.")
    return answer


def _expect(status: int, explanation: "Explanation", *, assumes: bool) -> None:
    if not (explanation.certain or assumes):
        steps = ", ".join(step.id for step in explanation.steps if step.verdict == "notEvaluated")
        fail(f"the status depends on {steps}, which was not evaluated; --assume '{{}}' passes it")
    if explanation.status != status:
        fail(f"expected {status}, but the client would get {explanation.status}")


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
    from msgspec import json

    return json.decode(text, type=dict[str, Any])

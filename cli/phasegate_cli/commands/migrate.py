"""`phasegate migrate`: what changes when Phasegate replaces ingress-nginx."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from phasegate_cli.manifests import exit_if_unreadable, load
from phasegate_cli.options.common import Format, Namespace, Output
from phasegate_cli.options.nginx import NginxConfigMap, NginxLimitScope, NginxOptions, Scope
from phasegate_cli.options.values import fail
from phasegate_cli.views.terminal import Line, Styled, as_text, print_json, print_lines

if TYPE_CHECKING:
    from phasegate_operator.migration.assessment import Assessment, Judged
    from phasegate_operator.migration.emission import Emission
    from phasegate_operator.migration.estate import Estate
    from phasegate_operator.render import Settings

_HEADINGS = {
    "works": ("works as is", "green"),
    "differs": ("differs", "yellow"),
    "attention": ("needs attention", "red"),
}


def migrate(
    files: Annotated[
        list[Path] | None,
        typer.Option(
            "--filename",
            "-f",
            metavar="PATH",
            readable=False,
            help="Manifests: a file, a folder or -. May be repeated. By default, the cluster.",
        ),
    ] = None,
    output: Output = Format.TEXT,
    emit: Annotated[
        bool, typer.Option("--emit", help="Print equivalent GatewayPolicies instead.")
    ] = False,
    ingress_class: Annotated[
        str | None, typer.Option(help="Only this class. By default, all of ingress-nginx's.")
    ] = None,
    nginx_compat: Annotated[
        bool, typer.Option(help="Whether Phasegate will run in compatibility mode.")
    ] = True,
    nginx_configmap: NginxConfigMap = None,
    nginx_limit_scope: NginxLimitScope = Scope.POD,
    namespace: Namespace = "phasegate",
) -> None:
    """Say how each ingress-nginx Ingress would fare. It changes nothing."""
    import msgspec

    from phasegate_operator.migration import assessment, emission
    from phasegate_operator.render import Settings

    nginx = NginxOptions(nginx_compat, nginx_configmap, nginx_limit_scope).settings()
    settings = Settings(namespace=namespace, nginx=nginx)
    if files:
        estate, is_complete = _from_files(files, settings, ingress_class), False
    else:
        estate, is_complete = _from_cluster(settings, ingress_class)
    if emit:
        _print_policies(emission.emit(estate), output)
    elif output is Format.JSON:
        report = assessment.assess(estate, is_complete=is_complete)
        print_json(msgspec.json.encode(report))
    else:
        print_lines(_lines(assessment.assess(estate, is_complete=is_complete)))


def _from_files(paths: list[Path], settings: "Settings", only_class: str | None) -> "Estate":
    from phasegate_operator.migration.estate import Estate

    library, loaded = load(paths, None, settings.namespace)
    exit_if_unreadable(loaded)
    return Estate(library.objects, settings, only_class)


def _from_cluster(settings: "Settings", only_class: str | None) -> tuple["Estate", bool]:
    import asyncio

    from phasegate_operator.kube.api import ApiError
    from phasegate_operator.kube.login import Login
    from phasegate_operator.migration.cluster import read_cluster
    from phasegate_operator.migration.estate import Estate
    from phasegate_operator.options import StartupError

    estate_of = partial(Estate, settings=settings, only_class=only_class)
    try:
        estate, refusals = asyncio.run(read_cluster(estate_of, Login()))
    except (ApiError, StartupError) as error:
        fail(f"{error}; to read manifests instead, give -f PATH")
    for refusal in refusals:
        typer.echo(f"warning: some references stay unchecked: {refusal}", err=True)
    return estate, not refusals


def _lines(report: "Assessment") -> Iterator[Line]:
    for name, class_name in report.skipped.items():
        yield [f"Ingress {name}: skipped, as its class is {class_name}"]
    # What needs attention comes last, where a long list leaves it in view.
    for verdict in _HEADINGS:
        for judged in (*report.controller, *report.ingresses):
            if judged.verdict == verdict:
                yield from _judged_lines(judged)
    counts = (f"{_HEADINGS[verdict][0]}: {count:,}" for verdict, count in report.summary.items())
    yield []
    yield [f"Ingresses: {len(report.ingresses):,}; ", "; ".join(counts)]


def _judged_lines(judged: "Judged") -> Iterator[Line]:
    from phasegate_operator.render.nginx.row import field_of

    heading = Styled(*_HEADINGS[judged.verdict], bold=True)
    if judged.kind != "Ingress" and judged.unchecked and not judged.findings:
        heading = Styled("not checked", bold=True)
    yield [f"{judged.kind} {judged.namespace}/{judged.name}: ", heading]
    for note in judged.findings:
        field = note.field.removeprefix(field_of(""))
        mark = "!" if note.verdict == "attention" else "~"
        yield [f"  {mark} {field}{field and ': '}{note.message}"]
    for message in judged.unchecked:
        if not message.startswith("Service"):  # files seldom hold these, and they guard nothing
            yield [f"  ? {message}"]


def _print_policies(emission: "Emission", output: Format) -> None:
    import json
    import shlex

    import yaml

    for key, why in emission.withheld.items():
        typer.echo(as_text([f"warning: {key} keeps its annotations: {why}"]), err=True)
    groups = [("Apply this before switching: it lets namespaces share hosts.", emission.grants)]
    for key, conversion in emission.conversions.items():
        edits = [f"{name}-" for name in conversion.removed]
        edits += (f"{name}={value}" for name, value in conversion.added.items())
        command = f"kubectl annotate --overwrite -n {key.namespace} ingress {key.name}"
        lines = " \\\n#     ".join((command, *map(shlex.quote, edits)))
        groups.append(
            (f"Once ingress-nginx is gone, apply this, then:\n#   {lines}", conversion.policies)
        )
    if output is Format.JSON:
        items = [policy for _, policies in groups for policy in policies.values()]
        typer.echo(json.dumps({"apiVersion": "v1", "kind": "List", "items": items}, indent=2))
        return
    for advice, policies in groups:
        if policies:
            # By way of JSON, so that a value that occurs twice does not become an alias.
            plain = json.loads(json.dumps(list(policies.values())))
            text = yaml.safe_dump_all(plain, sort_keys=False, width=2**16, allow_unicode=True)
            typer.echo(f"---\n# {advice}\n{text}", nl=False)

"""Reads manifests once, for the commands that do not serve them."""

from collections.abc import Sequence
from pathlib import Path

import typer

from phasegate_cli.actions.nginx_settings import nginx_settings
from phasegate_cli.options.nginx import NginxOptions
from phasegate_cli.options.values import parsed, service_addresses
from phasegate_operator.files import Contents, Finding, Library, Loaded, scan
from phasegate_operator.render import Manifest, ObjectKey, Settings


def load(
    paths: list[Path],
    ingress_class: str | None,
    namespace: str,
    nginx: NginxOptions,
    backends: Sequence[str] = (),
) -> tuple[Library, Loaded]:
    settings = Settings(
        namespace=namespace,
        ingress_class=ingress_class,
        backends=parsed("backend", service_addresses, backends),
        nginx=nginx_settings(nginx),
    )
    library = Library(settings)
    loaded = library.load(scan(paths).files)
    _note_if_empty(paths, library.contents, loaded.unreadable)
    return library, loaded


def read_objects(paths: list[Path]) -> dict[ObjectKey, Manifest]:
    """Without rendering them. Exits if a file cannot be read."""
    contents = Contents()
    unreadable = contents.read(scan(paths).files)
    _note_if_empty(paths, contents, unreadable)
    exit_if_unreadable(unreadable)
    return contents.objects


def _note_if_empty(paths: list[Path], contents: Contents, unreadable: list[Finding]) -> None:
    if not contents.bytes_read and not unreadable:  # as when a piped command has failed
        names = ", ".join(map(str, paths))
        unreadable.append(Finding(severity="error", message=f"no manifests in {names}"))


def show(findings: list[Finding], *, to_stderr: bool) -> None:
    """Errors come last, where a long list leaves them in view."""
    lines = [
        f"{typer.style(severity, fg=colour, bold=True)}: {finding}"
        for severity, colour in (("warning", "yellow"), ("error", "red"))
        for finding in findings
        if finding.severity == severity
    ]
    if lines:
        typer.echo("\n".join(lines), err=to_stderr)


def exit_if_unreadable(unreadable: list[Finding]) -> None:
    if unreadable:
        show(unreadable, to_stderr=True)
        raise typer.Exit(1)

"""Reads manifests once, for the commands that do not serve them."""

import gc
from pathlib import Path
from typing import TYPE_CHECKING, Any

import typer

if TYPE_CHECKING:
    from phasegate_operator.files import Finding, Library, Loaded


def load(
    paths: list[Path], ingress_class: str | None, namespace: str, **settings: Any
) -> tuple["Library", "Loaded"]:
    from phasegate_operator.files import Finding, Library, scan
    from phasegate_operator.render import Settings

    gc.disable()  # nearly all that is made here lives until the command ends
    try:
        library = Library(Settings(namespace=namespace, ingress_class=ingress_class, **settings))
        loaded = library.load(scan(paths).files)
    finally:
        gc.freeze()
        gc.enable()
    if not library.bytes_read and not loaded.unreadable:  # as when a piped command has failed
        names = ", ".join(map(str, paths))
        loaded.unreadable.append(Finding(severity="error", message=f"no manifests in {names}"))
    return library, loaded


def show(findings: list["Finding"], *, to_stderr: bool) -> None:
    """Errors come last, where a long list leaves them in view."""
    lines = [
        f"{typer.style(severity, fg=colour, bold=True)}: {finding}"
        for severity, colour in (("warning", "yellow"), ("error", "red"))
        for finding in findings
        if finding.severity == severity
    ]
    if lines:
        typer.echo("\n".join(lines), err=to_stderr)


def exit_if_unreadable(loaded: "Loaded") -> None:
    if loaded.unreadable:
        show(loaded.unreadable, to_stderr=True)
        raise typer.Exit(1)

"""The options that say which running gateway to ask."""

from typing import Annotated, Any, NamedTuple

import typer

from phasegate_cli.options.groups import with_options


def _option(*names: str, about: str, metavar: str) -> Any:
    return typer.Option(*names, help=about, metavar=metavar, rich_help_panel="Which gateway")


Admin = Annotated[
    str | None, _option(about="The admin port of a `phasegate run`.", metavar="HOST:PORT")
]
Namespace = Annotated[
    str | None,
    _option("--namespace", "-n", about="Phasegate's own namespace, not the app's.", metavar="NS"),
]
Context = Annotated[str | None, _option(about="The kubeconfig context.", metavar="NAME")]
Release = Annotated[
    str | None, _option("--name", about="The release, if there are several.", metavar="NAME")
]
Pod = Annotated[
    str | None, _option(about="Ask this proxy pod, and not the operator.", metavar="NAME")
]


class Target(NamedTuple):
    admin: Admin = None
    namespace: Namespace = None
    context: Context = None
    release: Release = None
    pod: Pod = None


with_target_options = with_options("target", Target)

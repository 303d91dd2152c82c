"""The options that say which running gateway to ask."""

from typing import Annotated, NamedTuple

import typer

from phasegate_cli.options.groups import with_options

Admin = Annotated[
    str | None, typer.Option(help="The admin port of a `phasegate run`.", metavar="HOST:PORT")
]
Namespace = Annotated[
    str | None,
    typer.Option(
        "--namespace", "-n", help="Phasegate's own namespace, not the app's.", metavar="NS"
    ),
]
Context = Annotated[str | None, typer.Option(help="The kubeconfig context.", metavar="NAME")]
Release = Annotated[
    str | None, typer.Option("--name", help="The release, if there are several.", metavar="NAME")
]
Pod = Annotated[
    str | None, typer.Option(help="Ask this proxy pod, and not the operator.", metavar="NAME")
]


class Target(NamedTuple):
    admin: Admin = None
    namespace: Namespace = None
    context: Context = None
    release: Release = None
    pod: Pod = None


with_target_options = with_options("target", Target)

"""Reads what `migrate` assesses from a cluster."""

import asyncio
from functools import partial

import typer

from phasegate_cli.views.terminal import fail
from phasegate_operator.kube.api import ApiError
from phasegate_operator.kube.login import Login
from phasegate_operator.migration.cluster import read_cluster
from phasegate_operator.migration.estate import Estate
from phasegate_operator.options import StartupError
from phasegate_operator.render import Settings


def cluster_estate(settings: Settings, only_class: str | None) -> tuple[Estate, bool]:
    """The estate, and whether all of it could be read."""
    estate_of = partial(Estate, settings=settings, only_class=only_class)
    try:
        estate, refusals = asyncio.run(read_cluster(estate_of, Login()))
    except (ApiError, StartupError) as error:
        fail(f"{error}; to read manifests instead, give -f PATH")
    for refusal in refusals:
        typer.echo(f"warning: some references stay unchecked: {refusal}", err=True)
    return estate, not refusals

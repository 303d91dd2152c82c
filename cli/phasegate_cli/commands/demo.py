"""`phasegate demo`."""

from typing import Annotated

from phasegate_cli.options.values import option


def demo(
    http: Annotated[
        str | None,
        option("http", "Where to listen. By default port 8080, or any that is free.", "HOST:PORT"),
    ] = None,
) -> None:
    """Try Phasegate with a sample backend. Needs no cluster and no Redis."""
    from phasegate_cli.actions.demo import demo

    demo(http)

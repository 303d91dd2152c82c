"""Runs a proxy until it is told to stop."""

from collections.abc import Coroutine

import uvloop

from phasegate_cli.views.terminal import fail
from phasegate_proxy.telemetry.log_writer import log_to_stderr


def serve(serving: Coroutine[None, None, None]) -> None:
    log_to_stderr()
    try:
        uvloop.run(serving)
    except (OSError, ValueError) as error:
        fail(error)

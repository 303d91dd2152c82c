"""`phasegate proxy`: a proxy that is fed by an operator."""

from pathlib import Path

import typer
from msgspec.structs import replace

from phasegate_cli.actions.proxy_settings import proxy_settings
from phasegate_cli.actions.serving import serve
from phasegate_cli.options.proxy import ProxyOptions
from phasegate_cli.options.values import parsed
from phasegate_proxy.processes.feed import Feed
from phasegate_proxy.processes.supervisor import serve_for_operator


def proxy(
    context: typer.Context, operator: str, credentials: Path | None, options: ProxyOptions
) -> None:
    settings = proxy_settings(options, context)
    feed = parsed("operator", lambda url: Feed(url, credentials), operator)
    serve(serve_for_operator(replace(settings, in_cluster=True), feed))

"""The gateway of a proxy that traces."""

from typing import Any

from phasegate_proxy.exchange import Exchange
from phasegate_proxy.gateway import Gateway
from phasegate_proxy.tracing.context import Trace


class TracingGateway(Gateway):
    def __init__(self, *arguments: Any, percent: float) -> None:
        super().__init__(*arguments)
        self._percent = percent

    def open(self, *arguments: Any) -> Exchange:
        exchange = super().open(*arguments)
        request = exchange.request
        request.trace = Trace(self._percent)
        request.headers = request.trace.join(request.headers)
        return exchange

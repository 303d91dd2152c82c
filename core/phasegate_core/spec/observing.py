"""Settings of the steps that decide what is logged and traced."""

from typing import Annotated

from msgspec import Meta

from phasegate_core.spec.fields import Spec, Template, doc


class Sample(Spec, frozen=True, kw_only=True):
    """Logs only some requests. Of `sample` and `silence` steps, the last to run decides."""

    percent: Annotated[float, Meta(ge=0, le=100), doc("The share of requests to log.")]


class Trace(Spec, frozen=True, kw_only=True):
    """Overrides the proxy's tracing. It does nothing unless the proxy has an OTLP endpoint."""

    enabled: Annotated[
        bool | None,
        doc("True starts a trace for every request. False leaves the client's headers alone."),
    ] = None
    trust_incoming: Annotated[bool, doc("Continues the trace that a client names.")] = True
    name: Annotated[Template | None, doc("The span's name, as a template.")] = None

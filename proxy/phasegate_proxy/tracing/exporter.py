"""Sends spans over OTLP/HTTP, from the supervisor, so that a slow collector delays no request."""

import logging
import socket

from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import OTELResourceDetector, Resource
from opentelemetry.sdk.trace import Event, ReadableSpan
from opentelemetry.sdk.trace.export import SpanExportResult
from opentelemetry.sdk.util.instrumentation import InstrumentationScope
from opentelemetry.trace import SpanContext, SpanKind, Status, StatusCode, TraceFlags

from phasegate_core.release import release
from phasegate_proxy.tracing.spans import Span, decode_spans

logger = logging.getLogger(__name__)

_PATH = "/v1/traces"
_SAMPLED = TraceFlags(TraceFlags.SAMPLED)


class Exporter:
    def __init__(self, endpoint: str) -> None:
        """The library reads headers, certificates and timeouts from the `OTEL_*` variables."""
        self._exporter = OTLPSpanExporter(endpoint.rstrip("/").removesuffix(_PATH) + _PATH)
        own = {
            "service.name": "phasegate",
            "service.version": release(),
            "service.instance.id": socket.gethostname(),
        }
        self._resource = Resource.create(own).merge(OTELResourceDetector().detect())
        self._scope = InstrumentationScope("phasegate", release())

    def export(self, encoded: bytes) -> bool:
        try:
            spans = list(map(self._readable, decode_spans(encoded)))
            return self._exporter.export(spans) is SpanExportResult.SUCCESS
        except Exception:
            logger.exception("cannot export spans")
            return False

    def _readable(self, span: Span) -> ReadableSpan:
        def context(span_id: str, is_remote: bool) -> SpanContext:
            return SpanContext(int(span.trace_id, 16), int(span_id, 16), is_remote, _SAMPLED)

        return ReadableSpan(
            span.name,
            context(span.span_id, False),
            context(span.parent_id, True) if span.parent_id else None,
            self._resource,
            span.attributes,
            [Event("relayed", timestamp=span.relayed)] if span.relayed else [],
            kind=SpanKind.SERVER,
            status=Status() if span.error is None else Status(StatusCode.ERROR, span.error),
            start_time=span.started,
            end_time=span.ended,
            instrumentation_scope=self._scope,
        )

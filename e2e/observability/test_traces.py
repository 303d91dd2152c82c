"""Spans reach an OTLP receiver, which reads them with the protocol's own definitions."""

import time

import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.trace.v1.trace_pb2 import Span, Status

from e2e.harness import manifests
from e2e.harness.backends import Echo
from e2e.harness.gateway import Gateway
from e2e.harness.processes import wait_until
from e2e.observability.tools import Scrape

TRACE, PARENT = "4bf92f3577b34da6a3ce929d0e0e4736", "00f067aa0ba902b7"
SAMPLED = f"00-{TRACE}-{PARENT}-01"
STEPS = [
    {"when": "request.under('/off')", "trace": {"enabled": False}},
    {"when": "request.under('/on')", "trace": {"enabled": True, "name": "on {{ request.host }}"}},
    {"when": "request.under('/wary')", "trace": {"trustIncoming": False}},
]


class Receiver(Echo):
    status = 200

    def echo(self, wire, request):
        wire.respond(self.status, "Content-Type: application/x-protobuf", body=b"")

    def spans(self):
        return [
            (attributes(resource.resource), span)
            for request in list(self.requests)
            for resource in ExportTraceServiceRequest.FromString(request.body).resource_spans
            for scope in resource.scope_spans
            for span in scope.spans
        ]

    def span(self, path):
        def found():
            return [span for _, span in self.spans() if attributes(span)["url.path"] == path]

        return wait_until(found, f"a span for {path}")[0]


def attributes(holder):
    return {a.key: getattr(a.value, a.value.WhichOneof("value")) for a in holder.attributes}


@pytest.fixture(scope="module")
def receiver():
    with Receiver() as receiver:
        yield receiver


@pytest.fixture(scope="module")
def gateway(receiver, tmp_path_factory):
    shut = {"name": "shut", "when": "request.under('/shut')", "require": "false"}
    with (
        Echo() as echo,
        Gateway(
            tmp_path_factory.mktemp("traces"),
            manifests.ingress(paths={"/": "web", "/dead": "none"}),
            manifests.service("web", echo),
            manifests.policy(rewrite=STEPS, access=[shut]),
            arguments=[f"--otlp-endpoint=http://{receiver.address}", "--trace-percent=0"],
            env={"OTEL_EXPORTER_OTLP_HEADERS": "x-team=edge", "OTEL_SERVICE_NAME": "edge"},
        ) as gateway,
    ):
        yield gateway.wait_ready()


def passed_on(gateway, path, **headers):
    seen = gateway.request(path, headers=headers).echoed
    return seen.header("traceparent"), seen.header("tracestate")


def test_a_clients_trace_is_continued(gateway, receiver):
    parent, state = passed_on(gateway, "/a?token=hunter", traceparent=SAMPLED, tracestate="a=1")
    span = receiver.span("/a")
    assert (span.trace_id.hex(), span.parent_span_id.hex()) == (TRACE, PARENT)
    assert (parent, state) == (f"00-{TRACE}-{span.span_id.hex()}-01", "a=1")
    assert (span.name, span.kind) == ("GET /", Span.SPAN_KIND_SERVER)
    assert span.start_time_unix_nano <= span.events[0].time_unix_nano <= span.end_time_unix_nano
    assert abs(span.start_time_unix_nano / 1e9 - time.time()) < 60
    assert attributes(span).items() >= {
        ("http.request.method", "GET"),
        ("http.response.status_code", 200),
        ("network.protocol.version", "1.1"),
        ("phasegate.ingress", "demo/app"),
    }
    assert gateway.logged('"/a"')["fields"]["traceId"] == TRACE
    export = receiver.requests[-1]
    assert (export.target, export.header("x-team")) == ("/v1/traces", "edge")
    assert receiver.spans()[0][0]["service.name"] == "edge"
    assert not any(b"hunter" in request.body for request in receiver.requests)


@pytest.mark.parametrize(
    "sent",
    [f"00-{'0' * 32}-{PARENT}-01", SAMPLED.upper(), f"{SAMPLED}-more", f"ff{SAMPLED[2:]}", "x"],
)
def test_a_bad_context_starts_a_new_trace(gateway, sent):
    parent, state = passed_on(gateway, "/bad", traceparent=sent, tracestate="a=1")
    version, trace, _, flags = parent.split("-")
    assert (version, len(trace), flags, state) == ("00", 32, "00", None)
    assert trace not in sent.lower()


def test_a_later_version_is_understood(gateway):
    assert TRACE in passed_on(gateway, "/later", traceparent=f"01{SAMPLED[2:]}-more")[0]


def test_steps_override_the_proxy(gateway, receiver):
    assert passed_on(gateway, "/off", traceparent=SAMPLED, tracestate="a=1") == (SAMPLED, "a=1")
    assert passed_on(gateway, "/off") == (None, None)
    assert TRACE not in passed_on(gateway, "/wary", traceparent=SAMPLED)[0]
    assert passed_on(gateway, "/unsampled")[0].endswith("-00")
    assert passed_on(gateway, "/on")[0].endswith("-01")
    assert receiver.span("/on").name == f"on {manifests.HOST}"
    paths = {attributes(span)["url.path"] for _, span in receiver.spans()}
    assert paths.isdisjoint({"/off", "/wary", "/unsampled"})


def test_only_the_servers_faults_are_errors(gateway, receiver):
    for path in ("/shut", "/dead"):
        gateway.request(path, headers={"traceparent": SAMPLED})
    refused, failed = receiver.span("/shut"), receiver.span("/dead")
    assert attributes(refused)["phasegate.refused_by"] == "demo/app/access/shut"
    assert refused.status.code == Status.STATUS_CODE_UNSET
    assert failed.status.code == Status.STATUS_CODE_ERROR
    assert "no ready endpoint" in failed.status.message


def test_spans_that_the_collector_refuses_are_counted(gateway, receiver, monkeypatch):
    monkeypatch.setattr(receiver, "status", 400)
    assert gateway.request("/on/lost").status == 200
    wait_until(lambda: Scrape(gateway).sum("dropped_spans_total") == 1)


def test_without_an_endpoint_the_context_passes_untouched(run_gateway, echo):
    objects = manifests.ingress(), manifests.service("web", echo), manifests.policy(rewrite=STEPS)
    gateway = run_gateway(objects)
    assert passed_on(gateway, "/on", traceparent=SAMPLED) == (SAMPLED, None)
    assert passed_on(gateway, "/on") == (None, None)

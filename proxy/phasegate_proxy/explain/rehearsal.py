"""Sends one request through a private gateway, and reports on it."""

import asyncio
import random
from collections.abc import Iterator
from contextlib import suppress
from statistics import mode
from typing import cast

from msgspec import Struct
from msgspec.structs import replace

from phasegate_core.explanation import Explain, Explanation, Headers, StepReport, UpstreamRequest
from phasegate_core.paths import read_path
from phasegate_core.redaction import hide_in_spec, scrubber
from phasegate_core.snapshot import Snapshot
from phasegate_proxy import fields, limiter
from phasegate_proxy.configuration import Configuration
from phasegate_proxy.exchange import Exchange
from phasegate_proxy.explain import stand_ins
from phasegate_proxy.explain.rules import Rules
from phasegate_proxy.explain.witness import Witness
from phasegate_proxy.forwarded import make_peer, read_host
from phasegate_proxy.gateway import Gateway
from phasegate_proxy.pipeline import Pipeline
from phasegate_proxy.request import Request
from phasegate_proxy.steps.context import Services
from phasegate_proxy.upstream.backends import Backend, Endpoint
from phasegate_proxy.upstream.interfaces import Sink
from phasegate_proxy.upstream.relay import Relay
from phasegate_proxy.wire.heads import MalformedError, read_request_fields
from phasegate_proxy.wire.request_line import read_request_line

_MOST_BODY_BYTES = 500
_DRAWS = 101
_LIMITS = ("rateLimit", "throttle", "concurrencyLimit")
_hosts = fields.finder(b"host")


class Live(Struct, frozen=True):
    """What a running worker knows beyond its configuration."""

    gateway: Gateway
    services: Services


async def explain(question: Explain, snapshot: Snapshot, live: Live | None = None) -> Explanation:
    if live:
        rehearsal = _Rehearsal(question, snapshot, live.services.limiter.preview(), live)
        return replace(await rehearsal.run(), version=snapshot.version)
    with limiter.prepare(None, 1) as settings:
        scratch = limiter.Limiter(settings, 0)
        try:
            return await _Rehearsal(question, snapshot, scratch, None).run()
        finally:
            await scratch.close()


class _Gateway(Gateway):
    relayed: Relay | None = None
    page: Relay | None = None

    def page_relay(self, sink: Sink, request: Request, status: int, key: str) -> Relay | None:
        self.page = super().page_relay(sink, request, status, key)
        cast(stand_ins.SilentBackends, self.configuration.backends).status = status
        return self.page

    def relay(self, sink: Sink, request: Request, pipeline: Pipeline) -> Relay | None:
        """Where a split leaves the backend to chance, the likeliest wins, and does so each time."""
        plan, own = pipeline.plan(request), request.route.backend if request.route else None

        def drawn(seed: int) -> Backend | None:
            random.seed(seed)
            return plan.divide(request, own, self.configuration.backends)

        state = random.getstate()
        try:
            if plan.split:
                drawn(0)  # making the backends uses chance too
                outcomes = [drawn(seed) for seed in range(_DRAWS)]
                random.seed(outcomes.index(mode(outcomes)))
            relay = super().relay(sink, request, pipeline)
        finally:
            random.setstate(state)
        self.relayed = self.relayed or relay
        return relay


class _Rehearsal:
    def __init__(
        self, question: Explain, snapshot: Snapshot, limits: limiter.Limiter, live: Live | None
    ) -> None:
        self._question, self._snapshot, self._live = question, snapshot, live
        name, readings = "", []
        with suppress(ValueError, IndexError):  # the gateway will say what is wrong
            name, _ = read_host(_hosts(question.headers)[0].rstrip(), question.scheme)
            path = read_path(question.target.partition(b"?")[0])
            readings = [path.text, *path.other_readings]
        self._rules = Rules(snapshot.hosts, name)
        # A host may have thousands of policies, and a live worker has traffic to serve.
        keys = {key for reading in readings for key in self._rules.location(reading).policies}
        if live and readings and live.gateway.configuration.router.find(name, readings[0]).closed:
            keys = set()  # which closes the copy too, also where only the worker knows why
        policies = {key: snapshot.policies.get(key) for key in keys}
        sent = question.headers + question.target
        secrets = [
            value
            for policy in filter(None, policies.values())
            for value in policy.secrets.values()
            if value.strip() in sent
        ]
        written: list[str] = []
        for policy in filter(None, policies.values()):
            hide_in_spec([step.spec for step in policy.steps], written)
        secrets += (value.encode() for value in written)
        self._show = scrubber(question.headers, question.target, secrets)
        self._witness = Witness(question, self._show)
        self._backends = stand_ins.SilentBackends(snapshot.backends, question.backend_status)
        configuration = Configuration(
            stand_ins.services(limits, live.services if live else None),
            self._backends,
            self._witness.compile,
        )
        part = {
            "hosts": self._rules.hosts,
            "policies": policies,
            "backends": {},
            "certificates": {},
        }
        configuration.apply(replace(snapshot.whole(), **part))
        self._finished = asyncio.Event()
        self._gateway = _Gateway(
            configuration,
            live.gateway.trusted_proxies if live else (),
            lambda _: self._finished.set(),
        )
        self._client = stand_ins.Client()

    async def run(self) -> Explanation:
        question, client, show = self._question, self._client, self._show
        host = show(b", ".join(_hosts(question.headers)))
        asked = f"{question.method} {question.scheme}://{host}{show(question.target)}"
        if question.scheme == "https" and (backend := self._rules.tls_host.passthrough):
            note = f"The TLS connection goes unread to Service {backend}, so no step runs."
            status = question.backend_status
            return Explanation(
                request=asked, status=status, answered_by="backend", assumptions=[note]
            )
        exchange = self._open()
        try:
            exchange.start()
            await self._finished.wait()
        finally:
            exchange.on_client_gone()
        request = exchange.request
        steps = list(self._steps(request))
        upstream = self._upstream()
        is_decided = any(step.verdict in ("refused", "answered", "failed") for step in steps)
        explanation = Explanation(
            request=asked,
            status=client.status,
            answered_by="step" if is_decided else "backend" if upstream else "gateway",
            refused_by=request.refused_by,
            certain=not any(s.verdict == "notEvaluated" and s.phase != "log" for s in steps),
            steps=steps,
            upstream=upstream,
            response_headers=self._pairs(client.headers),
            response_body=show(client.body)[:_MOST_BODY_BYTES],
            assumptions=list(self._assumptions(request, steps)),
        )
        if request.method:
            explanation.location = self._rules.winner(request.original_path.text)
            explanation.lost, explanation.unlisted_rules = self._rules.losers(
                request.original_path.text
            )
        return explanation

    def _open(self) -> Exchange:
        question, client, gateway = self._question, self._client, self._gateway
        peer = make_peer(question.client, question.scheme, gateway.trusted_proxies)
        if question.scheme == "https" and (authority := self._rules.tls_host.client_authority):
            peer = replace(peer, authority=authority)
        try:
            line = read_request_line(question.method.encode(), question.target, "HTTP/1.1")
            head = read_request_fields(question.headers)
            has_body = head.length or head.options.chunked
            body = client.upload(head.length, question.body) if has_body else None
            return gateway.open(client, peer, line, head, body)
        except MalformedError as error:
            return gateway.refuse(client, peer, "HTTP/1.1", error)

    def _steps(self, request: Request) -> Iterator[StepReport]:
        assert request.route
        pipeline, reports = request.route.pipeline, self._witness.reports
        relayed = self._gateway.relayed is not None
        early = [reports[stage.name] for stage in pipeline.request_stages if stage.name in reports]
        yield from (report for report in early if report.phase != "content")
        content = [
            (key, entry)
            for key in request.route.location.content
            if key in self._snapshot.policies
            for entry in self._snapshot.policies[key].steps
            if entry.phase == "content" and entry.id in reports
        ]
        was_reached = relayed or any(reports[e.id].verdict != "notReached" for _, e in content)
        for key, entry in content:
            report = reports[entry.id]
            if was_reached and report.verdict == "notReached":
                conditions = filter(
                    None, (self._snapshot.policies[key].when, entry.spec.get("when"))
                )
                if not self._witness.applies(key, request):
                    report.verdict = "skipped"
                    report.reason = f"`when` is not true: {' && '.join(conditions)}"
                elif relayed and report.kind == "proxy":
                    report.verdict = "passed"
                else:
                    report.verdict, report.reason = "skipped", "another content step comes first"
            yield report
        late = (*pipeline.response_stages, *pipeline.log_stages)
        for report in filter(None, (reports.get(stage.name) for stage in late)):
            if report.phase in ("response", "log"):
                yield report

    def _upstream(self) -> UpstreamRequest | None:
        relay = self._gateway.relayed
        if not (relay and (sent := self._backends.sent.get(relay))):
            return None
        addresses = self._snapshot.backends[relay.backend.key].endpoints
        endpoints = [Endpoint(*address) for address in addresses]
        # Those in use now: names are resolved, and failing ones are left out.
        if self._live:
            backends = self._live.gateway.configuration.backends
            endpoints = backends.get(relay.backend.key).members.endpoints or endpoints
        return UpstreamRequest(
            service=relay.backend.key,
            endpoints=[endpoint.label for endpoint in endpoints],
            method=sent.method.decode(),
            target=self._show(sent.target),
            headers=self._pairs(sent.headers),
        )

    def _assumptions(self, request: Request, steps: list[StepReport]) -> Iterator[str]:
        relay = self._gateway.relayed
        if relay in self._backends.sent:
            yield f"The backend is taken to answer {self._question.backend_status}."
        elif relay and not relay.backend.members.endpoints:
            is_known = relay.backend.key in self._snapshot.backends
            lack = "has no ready endpoint" if is_known else "was not found"
            yield f"Service {relay.backend.key} {lack}."
        if page := self._gateway.page:
            yield f"Service {page.backend.key} gives the page, and is taken to keep the status."
        for share in relay.plan.split if relay else ():
            if 0 < share.percent < 100 and (not share.when or share.when(request)):
                yield f"By chance, {share.percent:g}% of such requests go to {share.backend}."
        if any(step.kind in _LIMITS and step.verdict in ("passed", "refused") for step in steps):
            source = "were read from their counters" if self._live else "are taken as unused"
            yield f"Limits {source}. Nothing was charged."
        if any(step.kind == "ip" and step.verdict == "refused" for step in steps):
            yield f"The client's address is taken to be {request.client_ip}; --client sets it."
        if any(step.verdict == "notEvaluated" for step in steps):
            yield "Steps that were not evaluated are taken to pass."
        if request.route and request.route.host.client_authority:
            yield "The client is taken to show no certificate."

    def _pairs(self, block: bytes) -> Headers:
        return [(name.decode(), self._show(value)) for name, value in fields.split(block)]

"""A worker's live configuration. An update replaces only what it touches.

Requests in flight keep the route that they started with. Counters, pools and health state live
outside routes, so they outlast them.
"""

import logging
from collections import defaultdict
from collections.abc import Callable, Set

from phasegate_core.snapshot import Host, Location, Policy, Snapshot, Update
from phasegate_core.switches import Switches
from phasegate_proxy.pipeline import Pipeline
from phasegate_proxy.policies import CompiledPolicy
from phasegate_proxy.request import refusal
from phasegate_proxy.router import Route, Router
from phasegate_proxy.steps.context import Services
from phasegate_proxy.telemetry.traffic import Tallies
from phasegate_proxy.upstream.backends import Backends

logger = logging.getLogger(__name__)

# The reason may name Secrets, so it goes to the object's status and not to clients.
_CLOSED = refusal(503, "this location's configuration has an error")

_PipelineKey = tuple[tuple[str, ...], tuple[str, ...]]


class Configuration:
    def __init__(
        self,
        services: Services,
        backends: Backends,
        compile_policy: Callable[[str, Policy, Services], CompiledPolicy] = CompiledPolicy,
    ) -> None:
        self.snapshot = Snapshot()
        self.switches = Switches(self.snapshot.switches, services.wall_clock)
        self.backends = backends
        self.tallies = Tallies()
        self.special_hosts: set[str] = set()
        """Those whose TLS handshake differs, so that the name must be known before it starts."""
        self._services = services
        self._compile = compile_policy
        self._policies: dict[str, CompiledPolicy | None] = {}
        self._pipelines: dict[_PipelineKey, Pipeline] = {}
        self._hosts_using: defaultdict[str, set[str]] = defaultdict(set)
        self._pipelines_using: defaultdict[str, set[_PipelineKey]] = defaultdict(set)
        self.router = Router(self.snapshot.hosts, self._make_route)

    def apply(self, update: Update, swapped_scripts: Set[str] = frozenset()) -> None:
        change = self.snapshot.apply(update)
        self.backends.apply(change)
        stale = set(change.hosts)
        rerun = {
            key
            for key, policy in (self.snapshot.policies.items() if swapped_scripts else ())
            if not swapped_scripts.isdisjoint(policy.scripts)
        }
        for key in change.policies.keys() | rerun:
            stale |= self._hosts_using.pop(key, set())
            for pipeline_key in self._pipelines_using.pop(key, ()):
                self._pipelines.pop(pipeline_key, None)
            # One in use is replaced at once, so that what both share, such as fetched keys, lasts.
            if _earlier := self._policies.pop(key, None):
                self._policy(key)
        for name in stale:
            self.router.forget(name)
        for name, host in change.hosts.items():
            self.tallies.keep_only(name, host)
            self.special_hosts.discard(name)
            if host and (host.passthrough or host.client_authority or host.handshake):
                self.special_hosts.add(name)

    def _make_route(self, name: str, host: Host, location: Location) -> Route:
        for key in location.policies:
            self._hosts_using[key].add(name)
        broken = location.closed or not all(map(self._policy, location.policies))
        demanding = location.https_redirect or host.client_authority or host.passthrough
        return Route(
            host,
            location,
            self._pipeline(location),
            self.backends.get(location.backend) if location.backend else None,
            self.tallies.get(name, location.source),
            self.switches,
            _CLOSED if broken else None,
            bool(broken or demanding or location.redirect),
            name=name,
        )

    def _policy(self, key: str) -> CompiledPolicy | None:
        """Compiled at its first use, so that idle ones cost neither start-up time nor memory."""
        if key not in self._policies and (policy := self.snapshot.policies.get(key)):
            try:
                self._policies[key] = self._compile(key, policy, self._services)
            except Exception as error:
                self._policies[key] = None
                logger.error("policy %s cannot run, so its locations close: %r", key, error)
        return self._policies.get(key)

    def _pipeline(self, location: Location) -> Pipeline:
        key = (location.policies, location.content)
        if key not in self._pipelines:
            policies, content = (list(filter(None, map(self._policy, keys))) for keys in key)
            self._pipelines[key] = Pipeline(policies, content)
            for policy_key in location.policies:
                self._pipelines_using[policy_key].add(key)
        return self._pipelines[key]

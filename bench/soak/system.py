"""What is soaked: an API server, the operator, two proxies, a Redis Cluster and a backend."""

import itertools
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from types import SimpleNamespace
from typing import NamedTuple

from bench.soak.network import HOME, Network
from e2e.harness import manifests
from e2e.harness.credentials import TokenIssuer, authority
from e2e.harness.gateway import Proxy
from e2e.harness.kube import Cluster, Operator
from e2e.harness.processes import Machine, Process, free_port
from e2e.harness.redis import RedisCluster
from e2e.harness.tools import REPOSITORY

OPEN, GUARDED, COSTLY = "open.test", "guarded.test", "costly.test"
WORKERS = (1, 2)
"""Of each proxy."""


class Limit(NamedTuple):
    requests: int
    seconds: int
    on_store_failure: str

    @property
    def step(self) -> manifests.Manifest:
        window = {"requests": self.requests, "per": f"{self.seconds}s"}
        return {"rateLimit": {**window, "onStoreFailure": self.on_store_failure}}


LIMITS = {
    "exact.test": Limit(10, 1, "local"),
    "leased.test": Limit(25, 1, "deny"),
    "long.test": Limit(24, 3, "deny"),  # one window holds grants of an old primary and a new
}
JWT = {"jwt": {"secretRef": {"name": "keys", "key": "public.pem"}}}

_ADMINS_ONLY = {"when": "request.under('/admin')", "require": "claims.role == 'admin'"}
_SLOW_CHECK = {"require": f"{list(range(80))}.all(a, {list(range(80))}.all(b, a + b >= 0))"}


def revised(revision: int) -> dict[str, manifests.Manifest]:
    """The spec of each policy that is edited all the time, by its host."""
    stamp = {"response": [{"headers": {"set": {"X-Revision": str(revision)}}}]}
    return {
        OPEN: {"access": [{"concurrencyLimit": {"max": 10_000 + revision}}], **stamp},
        GUARDED: {"access": [JWT, _ADMINS_ONLY], **stamp},
        **{host: {"access": [limit.step], **stamp} for host, limit in LIMITS.items()},
    }


class System(ExitStack):
    def __init__(self, folder: Path) -> None:
        super().__init__()
        self.folder = folder
        self.issuer = TokenIssuer()
        self.endpoints = [SimpleNamespace(host=HOME.address, port=free_port()) for _ in range(2)]
        self.proxies: list[Proxy] = []
        """Those that a load balancer would send to. The first is never killed."""
        self._network = self.enter_context(Network())
        self._operator_machine = self._network.add_machine()
        self._feed_port = free_port()
        self._numbers = itertools.count()

    def start(self) -> None:
        ports = [endpoint.port for endpoint in self.endpoints]
        command = [sys.executable, "-m", "bench.soak.backend", HOME.address, *ports]
        backend = self.enter_context(Process(command, self.folder / "backend.log", cwd=REPOSITORY))
        add_machine = self._network.add_machine
        self.redis = RedisCluster(
            replicas=1, node_timeout=1.5, user="soak", password="soak", next_machine=add_machine
        )
        with ThreadPoolExecutor() as threads:
            redis_start = threads.submit(self.enter_context, self.redis)
            self.cluster = self.enter_context(Cluster(self.folder / "cluster", HOME.address))
            self.cluster.install_crds()
            self._create_objects()
            self.start_operator()
            redis_start.result()
            self.proxies += threads.map(self.new_proxy, (add_machine(), add_machine()), WORKERS)
        backend.wait_for_port(ports[-1], HOME.address)

    def start_operator(self) -> None:
        operator = Operator(
            self.folder,
            self.cluster.kubeconfig(),
            port=self._feed_port,
            log=f"operator-{next(self._numbers)}.log",
            machine=self._operator_machine,
        )
        self.callback(operator.process.kill)
        self.operator = operator.wait_ready()

    def new_proxy(self, machine: Machine, workers: int) -> Proxy:
        proxy = Proxy(
            self.folder / f"proxy-{next(self._numbers)}",
            *("proxy", "--operator", self.operator.url, "--redis", self.redis.url),
            *("--access-log", "/dev/null"),
            workers=workers,
            env=self.operator.environment,
            machine=machine,
        )
        return self.enter_context(proxy).wait_ready()

    def endpoint_slice(self, turn: int) -> manifests.Manifest:
        return manifests.endpoint_slice("web", self.endpoints[turn % 2], name="web")

    def _create_objects(self) -> None:
        policies = {**revised(0), COSTLY: {"access": [_SLOW_CHECK] * 5}}
        self.cluster.apply(
            manifests.service("web"),
            self.endpoint_slice(0),
            manifests.secret("keys", {"public.pem": self.issuer.public_pem}),
            manifests.tls_secret("tls", authority().issue(OPEN)),
            [manifests.policy(host, host, **spec) for host, spec in policies.items()],
            manifests.ingress(
                OPEN,
                OPEN,
                tls="tls",
                annotations={"nginx.ingress.kubernetes.io/ssl-redirect": "false"},
            ),
            [manifests.ingress(host, host) for host in policies if host != OPEN],
        )

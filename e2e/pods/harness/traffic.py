"""Requests to the gateway. They come from pods, so they work alike on any node."""

import contextlib
import json
import uuid
from collections import Counter
from pathlib import Path

from e2e.harness.manifests import ingress, policy
from e2e.pods.harness import workloads
from e2e.pods.harness.cluster import addresses
from e2e.pods.harness.commands import until
from e2e.pods.harness.release import LOAD_BALANCER_IP, PROXIES

SCRIPTS = Path(__file__).parents[1] / "in_pod"
LOAD_HOST = "load.example.com"
LIMITED_HOST = "limited.example.com"


def set_up_tenant(namespace):
    """Gives the namespace two backend pods behind the Service `web`, and the pod `client`."""
    scripts = {path.name: path.read_text() for path in SCRIPTS.glob("*.py")}
    probe = {"tcpSocket": {"port": 8080}, "periodSeconds": 1}
    idle = "import signal, sys; signal.signal(15, lambda *_: sys.exit()); signal.pause()"
    namespace.apply(
        workloads.resource("v1", "ConfigMap", "scripts", data=scripts),
        workloads.deployment("web", 2, ["python", "/scripts/backend.py"], readinessProbe=probe),
        workloads.service("web", 80, 8080),
        workloads.pod("client", ["python", "-c", idle]),
    )


class Traffic:
    def __init__(self, tenant, release):
        self._tenant = tenant
        self._release = release

    def send(self, targets, host, path="/", headers=None, authority=None):
        """One request to each of the addresses, in order. With an `authority`, over TLS."""
        request = {"host": host, "path": path, "headers": headers or {}, "authority": authority}
        requests = json.dumps([request | {"address": target} for target in targets])
        replies = self._tenant.exec("client", "python", "/scripts/fetch.py", stdin=requests)
        return json.loads(replies)

    def proxies(self):
        pods = self._release.namespace.pods(PROXIES)
        running = [pod for pod in pods if "deletionTimestamp" not in pod["metadata"]]
        assert running
        assert all("podIP" in pod["status"] for pod in running)
        return [f"{address}:8080" for address in addresses(running)]

    def statuses(self, host, path="/", headers=None):
        """What the proxy pods answer."""
        return {reply["status"] for reply in self.send(self.proxies(), host, path, headers)}

    def wait_for(self, status, host, path="/", headers=None):
        def check():
            assert self.statuses(host, path, headers) == {status}

        until(check)

    def spread(self, host, headers=None):
        """Counts the statuses of 30 requests that the proxy pods take in turn."""
        targets = (self.proxies() * 30)[:30]
        return Counter(reply["status"] for reply in self.send(targets, host, headers=headers))

    def use_up_shared_limit(self):
        """Waits until the proxies share a limit, and returns the headers that have used it up."""
        limit = {"rateLimit": {"requests": 10, "per": "1h", "key": "request.headers['x-user']"}}
        # A local share could add up to 10 as well, so refuse what Redis has not counted.
        limit["rateLimit"]["onStoreFailure"] = "deny"
        self._tenant.apply(
            policy("limited", "limited", access=[limit]), ingress("limited", LIMITED_HOST)
        )

        def check():
            user = {"x-user": uuid.uuid4().hex}
            assert self.spread(LIMITED_HOST, user) == {200: 10, 429: 20}
            return user

        return until(check)

    @contextlib.contextmanager
    def steady_load(self):
        """Load through the load balancer's address and a cluster-wide limit that it never meets."""
        limit = {"rateLimit": {"requests": 1_000_000, "per": "1m"}}
        self._tenant.apply(policy("load", "load", access=[limit]), ingress("load", LOAD_HOST))
        self.wait_for(200, LOAD_HOST)
        command = ["python", "/scripts/load.py", LOAD_BALANCER_IP, LOAD_HOST]
        self._tenant.apply(workloads.pod("load", command))
        try:
            yield Load(self._tenant)
        finally:
            self._tenant.kubectl("delete", "pod/load")


class Load:
    def __init__(self, tenant):
        self._tenant = tenant

    @contextlib.contextmanager
    def never_failing(self):
        before = self._tally()
        yield
        at_end = self._tally()

        def flowing():
            tally = self._tally()
            assert tally["passed"] >= at_end["passed"] + 20
            return tally

        assert at_end["failed"] == before["failed"]
        assert until(flowing)["failed"] == before["failed"]
        assert at_end["passed"] > before["passed"]

    def _tally(self):
        return json.loads(until(lambda: self._tenant.exec("load", "cat", "/tmp/load.json")))

"""The Helm release under test."""

import json
from concurrent.futures import ThreadPoolExecutor

from e2e.harness.processes import PHASEGATE
from e2e.harness.tools import tool
from e2e.pods.harness.cluster import names
from e2e.pods.harness.commands import until
from e2e.pods.harness.images import CHART

HELM_3 = "kubernetes-helm=3.19.0"

PROXIES = "app.kubernetes.io/component=proxy"
OPERATORS = "app.kubernetes.io/component=operator"
REDIS = "app.kubernetes.io/component=redis"

# The only departures from the defaults: there is no cloud load balancer to wait for, and on a busy
# machine a Redis that is waiting for a CPU must not count as failed.
_VALUES = "--set=proxy.drainDelaySeconds=3,redis.timeout=500ms"
# In the range of cluster addresses, so that it never leaves the node.
LOAD_BALANCER_IP = "10.96.0.80"


class Release:
    def __init__(self, namespace):
        self.namespace = namespace
        self.installed = False

    def helm(self, *arguments, program=None, **options):
        arguments = (f"--namespace={self.namespace.name}", *arguments)
        return self.namespace.cluster.client(program or tool("helm"), *arguments, **options)

    def install(self, values=None, program=None):
        with ThreadPoolExecutor(1) as thread:
            load_balancer = thread.submit(until, self._provide_load_balancer)
            self._deploy("install", values, program=program)
            load_balancer.result()
        self.installed = True

    def upgrade(self, values):
        self._deploy("upgrade", values, "--reuse-values")

    def uninstall(self):
        self.helm("uninstall", "phasegate", "--ignore-not-found")
        self.installed = False

    def phasegate(self, *arguments):
        """The command, as an administrator runs it."""
        namespace = f"--namespace={self.namespace.name}"
        return self.namespace.cluster.client(*PHASEGATE, *arguments, namespace).stdout

    def redis(self, pod, *command):
        return self.namespace.exec(pod, "redis-cli", *command).strip()

    def redis_primaries(self):
        pods = names(self.namespace.pods(REDIS))
        return [pod for pod in pods if self.redis(pod, "role").startswith("master")]

    def _deploy(self, verb, values, *flags, program=None):
        arguments = (verb, "phasegate", CHART, "--wait", "--timeout=3m", _VALUES, "--values=-")
        self.helm(*arguments, *flags, stdin=json.dumps(values or {}), program=program)

    def _provide_load_balancer(self):
        """A cloud's part. Helm 3 waits for the address, and kube-proxy routes it."""
        status = {"status": {"loadBalancer": {"ingress": [{"ip": LOAD_BALANCER_IP}]}}}
        patch = ("--subresource=status", "--type=merge", f"--patch={json.dumps(status)}")
        self.namespace.kubectl("patch", "service/phasegate-proxy", *patch)

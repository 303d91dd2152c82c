"""kubectl and Helm, pointed at the test's node."""

import json
import os

import yaml

from e2e.harness.tools import tool
from e2e.pods.harness.commands import run, until


class Cluster:
    def __init__(self, node, home):
        self.node = node
        folders = ("KUBECACHEDIR", "HELM_CACHE_HOME", "HELM_CONFIG_HOME", "HELM_DATA_HOME")
        self._environment = (
            os.environ | dict.fromkeys(folders, str(home)) | {"KUBECONFIG": str(node.kubeconfig)}
        )

    def client(self, program, *arguments, **options):
        return run(*self.node.client_prefix, program, *arguments, env=self._environment, **options)

    def kubectl(self, *arguments, **options):
        return self.client(tool("kubectl"), *arguments, **options)

    def node_address(self):
        def registered():
            nodes = json.loads(self.kubectl("get", "nodes", "--output=json").stdout)["items"]
            assert nodes
            return nodes[0]["status"]["addresses"][0]["address"]

        return until(registered)

    def namespace(self, name):
        """Creates a namespace that admits only pods of the restricted Pod Security level."""
        labels = {"pod-security.kubernetes.io/enforce": "restricted"}
        namespace = Namespace(self, name)
        namespace.apply(
            {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name, "labels": labels}}
        )
        until(lambda: namespace.get("serviceaccount", "default"))
        return namespace


class Namespace:
    def __init__(self, cluster, name):
        self.cluster = cluster
        self.name = name

    def kubectl(self, *arguments, **options):
        return self.cluster.kubectl(f"--namespace={self.name}", *arguments, **options)

    def apply(self, *manifests, flags=(), check=True):
        text = yaml.safe_dump_all(
            manifest | {"metadata": manifest["metadata"] | {"namespace": self.name}}
            for manifest in manifests
        )
        return self.kubectl("apply", *flags, "--filename=-", stdin=text, check=check)

    def get(self, *arguments):
        return json.loads(self.kubectl("get", *arguments, "--output=json").stdout)

    def pods(self, selector):
        return self.get("pods", f"--selector={selector}")["items"]

    def settled(self, selector, count, replacing=()):
        """Waits until exactly `count` pods exist, all ready and none among `replacing`."""

        def check():
            pods = self.pods(selector)
            states = {pod["metadata"]["name"]: _state(pod, replacing) for pod in pods}
            assert list(states.values()) == ["ready"] * count, states
            return pods

        return until(check, seconds=120)

    def exec(self, pod, *command, stdin=""):
        return self.kubectl("exec", "--stdin", pod, "--", *command, stdin=stdin).stdout

    def describe(self):
        """What someone who is looking into a failure wants to see."""
        overviews = [("pods", "--output=wide"), ("events", "--field-selector=type=Warning")]
        parts = [self.kubectl("get", *each, check=False).stdout for each in overviews]
        for pod in self.kubectl("get", "pods", "--output=name", check=False).stdout.split():
            lines = self.kubectl("logs", pod, check=False).stdout.splitlines()
            # The access log would drown everything else.
            parts += [f"--- {pod}", *[line for line in lines if '"status":' not in line][-30:]]
        return "\n".join(parts)


def _state(pod, replacing):
    if any(pod["metadata"]["uid"] == old["metadata"]["uid"] for old in replacing):
        return "old"
    if "deletionTimestamp" in pod["metadata"]:
        return "stopping"
    return "ready" if conditions(pod).get("Ready") == "True" else "starting"


def conditions(resource):
    return {c["type"]: c["status"] for c in resource.get("status", {}).get("conditions", [])}


def addresses(pods):
    return [pod["status"]["podIP"] for pod in pods]


def names(resources):
    return [resource["metadata"]["name"] for resource in resources]

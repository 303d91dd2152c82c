"""The user's own one-node kind cluster, for running the same tests without root."""

import json
import subprocess

from e2e.harness.tools import REPOSITORY, tool
from e2e.pods.harness import images
from e2e.pods.harness.commands import run, until


class NotAKindCluster(Exception):
    pass


class Kind:
    client_prefix = ()

    def __init__(self, kubeconfig):
        self.kubeconfig = kubeconfig
        self._kubectl = (tool("kubectl"), f"--kubeconfig={kubeconfig}")
        nodes = json.loads(run(*self._kubectl, "get", "nodes", "--output=json").stdout)["items"]
        providers = [node["spec"].get("providerID", "") for node in nodes]
        if len(nodes) != 1 or not providers[0].startswith("kind://"):
            raise NotAKindCluster(
                f"{kubeconfig} does not name a kind cluster with one node. "
                "These tests restart the API server, so they run on nothing else."
            )
        # kind://ENGINE/CLUSTER/CONTAINER
        self._engine, _, self._container = providers[0].removeprefix("kind://").split("/")

    def load_image(self):
        run(self._engine, "build", f"--tag={images.PHASEGATE}", REPOSITORY)
        load = [self._engine, "exec", "-i", self._container, "ctr", "--namespace=k8s.io"]
        save = [self._engine, "save", images.PHASEGATE]
        with subprocess.Popen(save, stdout=subprocess.PIPE) as archive:
            subprocess.run([*load, "images", "import", "-"], stdin=archive.stdout, check=True)

    def run(self, *command):
        return run(self._engine, "exec", self._container, *command).stdout

    def restart_api_server(self):
        container = self.run("crictl", "ps", "--quiet", "--name=kube-apiserver").strip()
        self.run("crictl", "stop", "--timeout=0", container)
        until(lambda: run(*self._kubectl, "get", "--raw=/readyz"), seconds=180)

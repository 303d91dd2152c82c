"""`python -m e2e.pods.harness.fetch` downloads all that the sandbox needs from conda-forge."""

from e2e.harness.tools import prefix, tool
from e2e.pods.harness.images import PYTHON_PACKAGE
from e2e.pods.harness.release import HELM_3

PROGRAMS = "redis-server openssl etcd kube-apiserver kubectl kubelet coredns helm"

if __name__ == "__main__":
    for program in PROGRAMS.split():
        tool(program)
    for package in (PYTHON_PACKAGE, HELM_3):
        prefix(package)

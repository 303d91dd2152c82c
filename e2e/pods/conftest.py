"""One node and one release, shared by every test.

As root the node is a sandbox. Set PHASEGATE_KIND_KUBECONFIG to use a kind cluster instead.
"""

import os

import pytest

from e2e.harness.tools import tool
from e2e.pods.harness.cluster import Cluster
from e2e.pods.harness.kind import Kind, NotAKindCluster
from e2e.pods.harness.release import Release
from e2e.pods.harness.sandbox import missing_requirements, sandbox
from e2e.pods.harness.traffic import Traffic, set_up_tenant

CONTROLLER, TENANT, RIVAL = "phasegate-e2e", "phasegate-e2e-shop", "phasegate-e2e-rival"


def pytest_itemcollected(item):
    # The first test also waits for the image to be built.
    item.add_marker(pytest.mark.timeout(900))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.failed and (release := item.funcargs.get("helm_release")):
        report.sections.append(("The release", release.namespace.describe()))
    return report


@pytest.fixture(scope="session")
def cluster(tmp_path_factory):
    home = tmp_path_factory.mktemp("cluster")
    if kubeconfig := os.environ.get("PHASEGATE_KIND_KUBECONFIG"):
        try:
            node = Kind(kubeconfig)
        except NotAKindCluster as error:
            pytest.exit(str(error), returncode=2)
        node.load_image()
        cluster = Cluster(node, home)
        yield cluster
        cluster.client(tool("helm"), "uninstall", "phasegate", "-n", CONTROLLER, check=False)
        cluster.kubectl("delete", "namespace", "--ignore-not-found", CONTROLLER, TENANT, RIVAL)
    elif missing := missing_requirements():
        pytest.exit(
            f"The sandbox needs: {', '.join(missing)}. See .ci/pods, "
            "or set PHASEGATE_KIND_KUBECONFIG to the kubeconfig of a kind cluster.",
            returncode=2,
        )
    else:
        with sandbox(logs=home) as node:
            yield Cluster(node, home)


@pytest.fixture(scope="session")
def shop(cluster):
    namespace = cluster.namespace(TENANT)
    set_up_tenant(namespace)
    return namespace


@pytest.fixture(scope="session")
def rival(cluster):
    return cluster.namespace(RIVAL)


@pytest.fixture(scope="session")
def helm_release(cluster):
    return Release(cluster.namespace(CONTROLLER))


@pytest.fixture(scope="module")
def release(helm_release, shop):
    if not helm_release.installed:
        helm_release.install()
    return helm_release


@pytest.fixture(scope="module")
def traffic(release, shop):
    shop.settled("app=web", 2)
    shop.settled("app=client", 1)
    return Traffic(shop, release)

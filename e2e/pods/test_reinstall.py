"""Uninstalling, then installing again with Helm 3 and the other way of doing each thing."""

import re

import pytest

from e2e.harness.manifests import ingress, policy
from e2e.harness.tools import prefix
from e2e.pods.harness import images, workloads
from e2e.pods.harness.cluster import addresses
from e2e.pods.harness.release import HELM_3, OPERATORS, PROXIES, REDIS


@pytest.fixture(scope="module", autouse=True)
def reinstalled(release, traffic, shop, rival):
    teapot = {"respond": {"status": 418}}
    shop.apply(
        policy("lasting", "lasting", content=teapot), ingress("lasting", "lasting.example.com")
    )
    rival.apply(ingress("unwatched", "unwatched.example.com"))
    single_redis = ["redis-server", "--requirepass", "secret"]
    shop.apply(
        workloads.pod("redis", single_redis, image=images.REDIS),
        workloads.service("redis", 6379, 6379),
    )

    release.uninstall()
    # The operators lose their rights before they can give it back, and it lasts 15 seconds.
    release.namespace.kubectl("delete", "lease/phasegate-operator")
    level = "pod-security.kubernetes.io/enforce=privileged"
    shop.kubectl("label", "--overwrite", "namespace", release.namespace.name, level)
    release.install(
        {
            "watchNamespaces": [shop.name],
            "operator": {"replicas": 1},
            "proxy": {
                "kind": "DaemonSet",
                "hostPorts": {"http": 80},
                "resources": {"limits": {"cpu": 1}},
            },
            "redis": {"external": {"url": f"redis://:secret@redis.{shop.name}.svc?timeout=2s"}},
        },
        program=prefix(HELM_3) / "bin/helm",
    )
    for selector, count in {PROXIES: 1, OPERATORS: 1, REDIS: 0}.items():
        release.namespace.settled(selector, count)
    yield
    release.uninstall()


def test_policies_outlive_an_uninstall(traffic):
    assert traffic.statuses("lasting.example.com") == {418}


def test_a_host_port_reaches_the_proxy(traffic, cluster):
    (reply,) = traffic.send([cluster.node_address()], "lasting.example.com")

    assert reply["status"] == 418


def test_workers_follow_the_cpu_limit(traffic, release):
    (proxy,) = addresses(release.namespace.pods(PROXIES))
    (reply,) = traffic.send([f"{proxy}:9090"], "localhost", "/metrics")

    assert re.search(r"^phasegate_workers 1(\.0)?$", reply["body"], re.MULTILINE)


def test_a_confined_operator_neither_serves_nor_reads_other_namespaces(
    release, traffic, shop, rival
):
    def may_read_secrets(namespace):
        user = f"--as=system:serviceaccount:{release.namespace.name}:phasegate-operator"
        return namespace.kubectl("auth", "can-i", "get", "secrets", user, check=False).stdout

    assert traffic.statuses("unwatched.example.com") == {404}
    assert (may_read_secrets(shop), may_read_secrets(rival)) == ("yes\n", "no\n")


def test_limits_are_kept_in_the_external_redis(traffic, shop):
    traffic.use_up_shared_limit()

    assert int(shop.exec("redis", "redis-cli", "-a", "secret", "dbsize")) > 0

"""Under steady load, no request fails."""

import pytest

from e2e.harness.manifests import ingress
from e2e.pods.harness.cluster import names
from e2e.pods.harness.release import OPERATORS, PROXIES, REDIS
from e2e.pods.harness.traffic import LIMITED_HOST


@pytest.fixture(scope="module")
def load(traffic):
    with traffic.steady_load() as load:
        yield load


def changes_arrive(traffic, shop, name):
    shop.apply(ingress(name, f"{name}.example.com"))
    traffic.wait_for(200, f"{name}.example.com")


def test_a_backend_rollout(load, shop):
    old = shop.pods("app=web")
    with load.never_failing():
        shop.kubectl("rollout", "restart", "deployment/web")
        shop.settled("app=web", 2, replacing=old)


def test_scaling_the_proxies_down_and_up(load, release):
    with load.never_failing():
        for count in (1, 2):
            release.namespace.kubectl("scale", "deployment/phasegate-proxy", f"--replicas={count}")
            release.namespace.settled(PROXIES, count)


def test_a_helm_upgrade_that_rolls_the_proxies_and_operators(load, release, traffic, shop):
    namespace = release.namespace
    proxies, operators, redis = map(namespace.pods, (PROXIES, OPERATORS, REDIS))
    user = traffic.use_up_shared_limit()
    change = {"podAnnotations": {"example.com/revision": "2"}}

    with load.never_failing():
        release.upgrade({"proxy": change, "operator": change})
        namespace.settled(PROXIES, 2, replacing=proxies)
        namespace.settled(OPERATORS, 2, replacing=operators)
        changes_arrive(traffic, shop, "after-upgrade")

    assert names(namespace.pods(REDIS)) == names(redis)
    assert traffic.statuses(LIMITED_HOST, headers=user) == {429}


def test_deleting_both_operators(load, release, traffic, shop):
    old = release.namespace.pods(OPERATORS)
    with load.never_failing():
        release.namespace.kubectl("delete", "pods", *names(old), "--wait=false")
        release.namespace.settled(OPERATORS, 2, replacing=old)
        changes_arrive(traffic, shop, "after-operators")


def test_deleting_every_redis_pod(load, release, traffic):
    old = release.namespace.pods(REDIS)
    with load.never_failing():
        release.namespace.kubectl("delete", "pods", *names(old), "--wait=false")
        release.namespace.settled(REDIS, len(old), replacing=old)
        traffic.use_up_shared_limit()


def test_an_api_server_restart(load, cluster, traffic, shop):
    with load.never_failing():
        cluster.node.restart_api_server()
        changes_arrive(traffic, shop, "after-api-server")

"""Outages stay small, and what happened during one is not missed."""

import contextlib

from e2e.harness.manifests import ingress, policy
from e2e.pods.harness.cluster import addresses
from e2e.pods.harness.release import OPERATORS, REDIS
from e2e.pods.harness.traffic import LIMITED_HOST


@contextlib.contextmanager
def stopped(namespace, kind, selector):
    count = len(namespace.pods(selector))
    scale = ("scale", kind, f"--selector={selector}")
    namespace.kubectl(*scale, "--replicas=0")
    try:
        namespace.settled(selector, 0)
        yield
    finally:
        namespace.kubectl(*scale, f"--replicas={count}")
        namespace.settled(selector, count)


@contextlib.contextmanager
def kept_from_the_api_server(node, pods):
    sources = ",".join(addresses(pods))
    rule = f"INPUT -s {sources} -p tcp --dport 6443 -j REJECT --reject-with tcp-reset".split()
    node.run("iptables", "--wait", "--insert", *rule)
    try:
        yield
    finally:
        node.run("iptables", "--wait", "--delete", *rule)


def test_an_ingress_deleted_while_the_watch_is_cut_stops_being_served(
    release, cluster, traffic, shop
):
    shop.apply(ingress("kept", "kept.example.com"), ingress("deleted", "deleted.example.com"))
    traffic.wait_for(200, "deleted.example.com")
    version = shop.get("ingress/deleted")["metadata"]["resourceVersion"]
    operators = release.namespace.settled(OPERATORS, 2)

    with kept_from_the_api_server(cluster.node, operators):
        # A restart ends the open watches, and after any later write they cannot be resumed.
        shop.kubectl("create", "configmap", "later-write")
        cluster.node.restart_api_server()
        shop.kubectl("delete", "ingress/deleted")
        resumed = f"watch=1&resourceVersion={version}&timeoutSeconds=1"
        path = f"/apis/networking.k8s.io/v1/ingresses?{resumed}"
        assert "too old resource version" in shop.kubectl("get", f"--raw={path}").stdout
        assert traffic.statuses("deleted.example.com") == {200}

    traffic.wait_for(404, "deleted.example.com")
    assert traffic.statuses("kept.example.com") == {200}
    # The same processes found out; a restart would have hidden the fault.
    assert containers(release.namespace.pods(OPERATORS)) == containers(operators)


def containers(pods):
    return [pod["status"]["containerStatuses"][0]["containerID"] for pod in pods]


def test_without_operators_proxies_serve_and_applies_succeed(release, traffic, shop, rival):
    # The rival's Ingress is the older one, but the shop claims the host first.
    rival.apply(ingress("older", "elsewhere.example.com"))
    shop.apply(ingress("owned", "owned.example.com"), ingress("typo", "typo.example.com"))
    traffic.wait_for(200, "typo.example.com")
    user = traffic.use_up_shared_limit()

    with stopped(release.namespace, "deployment", OPERATORS):
        rival.apply(ingress("older", "owned.example.com"))
        shop.apply(policy("typo", "typo", access=[{"requier": "false"}]))
        assert traffic.statuses("owned.example.com") == {200}
        assert traffic.statuses(LIMITED_HOST, headers=user) == {429}

    traffic.wait_for(503, "typo.example.com")
    assert traffic.statuses("owned.example.com") == {200}
    assert traffic.statuses(LIMITED_HOST, headers=user) == {429}


def test_without_redis_each_proxy_keeps_its_share_of_a_limit(release, traffic, shop):
    limit = {"rateLimit": {"requests": 10, "per": "1h"}}
    shop.apply(policy("share", "share", access=[limit]), ingress("share", "share.example.com"))
    shop.kubectl("wait", "--for=condition=Programmed", "gatewaypolicy/share")

    with stopped(release.namespace, "statefulset", REDIS):
        statuses = traffic.spread("share.example.com")

    assert statuses.keys() == {200, 429}
    assert statuses[200] <= 10
    traffic.use_up_shared_limit()

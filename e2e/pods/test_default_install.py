"""What `helm install --wait` gives, in a namespace that admits only restricted pods."""

import json

from e2e.harness.manifests import ingress, policy
from e2e.harness.tools import REPOSITORY
from e2e.pods.harness.cluster import addresses, conditions, names
from e2e.pods.harness.commands import until
from e2e.pods.harness.release import LOAD_BALANCER_IP, OPERATORS, PROXIES, REDIS


def test_exactly_10_of_30_requests_pass_across_proxy_pods(traffic, shop):
    shop.kubectl("apply", "--filename", REPOSITORY / "examples/cluster-limit.yaml")
    shop.kubectl("wait", "--for=condition=Programmed", "--timeout=60s", "gatewaypolicy/hello")

    assert len(traffic.proxies()) == 2
    assert traffic.spread("hello.example.com") == {200: 10, 429: 20}


def test_pods_start_in_any_order_without_crashing(release):
    for selector, count in {OPERATORS: 2, PROXIES: 2, REDIS: 3}.items():
        pods = release.namespace.settled(selector, count)
        assert [pod["status"]["containerStatuses"][0]["restartCount"] for pod in pods] == [
            0
        ] * count


def test_helm_test_passes(release):
    output = release.helm("test", "phasegate", "--logs").stdout

    assert "proxy: answers an unknown host with 404" in output
    assert "redis: the cluster serves every slot" in output


def test_objects_report_the_address_and_their_conditions(release, shop):
    shop.apply(policy("status", "status"), ingress("status", "status.example.com"))

    def reported():
        balancer = shop.get("ingress/status")["status"]["loadBalancer"]
        assert balancer == {"ingress": [{"ip": LOAD_BALANCER_IP}]}
        expected = dict.fromkeys(["Accepted", "ResolvedRefs", "Programmed"], "True")
        assert conditions(shop.get("gatewaypolicy/status")) == expected

    until(reported)


def test_the_backend_sees_the_real_client_address(traffic, release, shop, cluster):
    shop.apply(ingress("address", "address.example.com"))
    traffic.wait_for(200, "address.example.com")
    node_port = release.namespace.get("service/phasegate-proxy")["spec"]["ports"][0]["nodePort"]

    doors = [LOAD_BALANCER_IP, f"{cluster.node_address()}:{node_port}"]
    replies = traffic.send(doors, "address.example.com", headers={"x-forwarded-for": "192.0.2.1"})

    seen = [json.loads(reply["body"])["headers"]["x-forwarded-for"] for reply in replies]
    assert seen == addresses(shop.pods("app=client")) * 2


def test_proxies_hold_no_kubernetes_rights(release):
    namespace = release.namespace

    def rights(account):
        user = f"--as=system:serviceaccount:{namespace.name}:{account}"
        return namespace.kubectl("auth", "can-i", "--list", user).stdout

    has_token = "import os; print(os.path.exists('/var/run/secrets/kubernetes.io'))"
    assert namespace.exec(names(namespace.pods(PROXIES))[0], "python", "-c", has_token) == "False\n"
    assert rights("phasegate-proxy") == rights("default") != rights("phasegate-operator")

"""Two releases in one cluster, such as a public and an internal gateway."""

from e2e.cluster.traffic import answers
from e2e.harness.manifests import ingress, platform_policy, policy, service
from e2e.harness.processes import wait_until


def ingress_class(name, release):
    return {
        "apiVersion": "networking.k8s.io/v1",
        "kind": "IngressClass",
        "metadata": {"name": name, "annotations": {"phasegate.dev/release": release}},
        "spec": {"controller": "phasegate.dev/ingress-controller"},
    }


def test_each_serves_and_reports_on_only_its_own(cluster, start_operator, start_proxy, echo):
    def holds(name, namespace="demo"):
        conditions = cluster.conditions(name, namespace).values()
        return [condition["status"] for condition in conditions] == ["True"] * 3

    def versions():
        policies = cluster.get("GatewayPolicy", namespace="")["items"]
        return {each["metadata"]["name"]: each["metadata"]["resourceVersion"] for each in policies}

    private = ingress("private", "private.example.com")
    private["spec"]["ingressClassName"] = "internal"
    platform = platform_policy()
    platform["metadata"]["namespace"] = "internal"
    cluster.apply(
        ingress_class("phasegate", "phasegate/phasegate"),
        ingress_class("internal", "internal/phasegate"),
        [ingress(), policy(), private, policy("private", "private"), platform],
        service("web", echo),
    )
    operators = start_operator(), start_operator("--namespace=internal", "--ingress-class=internal")
    public, internal = map(start_proxy, operators)
    for proxy, expected in ((public, [200, 404]), (internal, [404, 200])):
        hosts = "app.example.com", "private.example.com"
        assert [proxy.wait_ready().request("/", host).status for host in hosts] == expected

    wait_until(lambda: holds("app") and holds("private") and holds("platform", "internal"))
    before = versions()
    cluster.apply(ingress("later", "later.example.com"), policy("later", "later"))
    wait_until(lambda: holds("later"))
    assert before.items() < versions().items()
    assert not cluster.events("private")
    assert operators[0].metric("broken_objects") == 0

    cluster.delete("Ingress", "private")
    answers(internal, 404, "private.example.com")
    wait_until(lambda: cluster.conditions("private")["Accepted"]["reason"] == "TargetNotFound")

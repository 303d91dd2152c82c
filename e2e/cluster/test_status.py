"""What the operator writes back, and the rights that it needs."""

import os

from e2e.cluster.traffic import answers, steadily
from e2e.harness.credentials import TokenIssuer
from e2e.harness.manifests import ingress, policy, secret, service
from e2e.harness.processes import memory_mib, wait_until

ROLE = """
apiVersion: rbac.authorization.k8s.io/v1
kind: {scope}Role
metadata: {{name: {name}, {namespace}}}
rules: {rules}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {scope}RoleBinding
metadata: {{name: {name}, {namespace}}}
roleRef: {{kind: {scope}Role, name: {name}}}
subjects: [{{kind: User, name: limited}}]
"""


def grant(name, namespace, *rules):
    """Give the user `limited` each (verbs, resources)."""
    return ROLE.format(
        name=name,
        scope="" if namespace else "Cluster",
        namespace=f"namespace: {namespace}" if namespace else "",
        rules=[
            {"apiGroups": ["*"], "verbs": verbs.split(), "resources": resources.split()}
            for verbs, resources in rules
        ],
    )


def jwt_policy(secret_name):
    return policy(access=[{"jwt": {"secretRef": {"name": secret_name, "key": "public.pem"}}}])


def states(cluster):
    return {
        kind: (each["status"], each["reason"]) for kind, each in cluster.conditions("app").items()
    }


def addresses(cluster, name="app"):
    return cluster.get("Ingress", name)["status"]["loadBalancer"].get("ingress")


def test_conditions_follow_references_and_proxies(
    cluster, start_operator, start_proxy, echo, issuer
):
    operator = start_operator()
    cluster.apply(ingress(), service("web", echo), jwt_policy("keys"))
    wait_until(lambda: states(cluster).get("ResolvedRefs") == ("False", "RefNotFound"))
    wait_until(lambda: any("demo/keys" in event["message"] for event in cluster.events("app")))

    cluster.apply(secret("keys", {"public.pem": issuer.public_pem}))
    expected = {
        "Accepted": ("True", "Accepted"),
        "ResolvedRefs": ("True", "ResolvedRefs"),
        "Programmed": ("False", "Pending"),
    }
    wait_until(lambda: states(cluster) == expected)
    proxy = start_proxy(operator)
    cluster.kubectl("wait", "--for=condition=Programmed", "gatewaypolicy/app", "-n", "demo")
    assert proxy.request(headers=issuer.bearer()).status == 200

    with steadily(200, proxy, headers=issuer.bearer()):
        for name in ("second", "third"):
            cluster.apply(secret(name, {"public.pem": issuer.public_pem}), jwt_policy(name))
            wait_until(lambda: states(cluster).get("Programmed") == ("True", "Programmed"))
    assert operator.metric("references") == 1

    successor = TokenIssuer()
    cluster.apply(secret("third", {"public.pem": successor.public_pem}))
    answers(proxy, 200, headers=successor.bearer())


def test_addresses_are_written_only_when_they_change(cluster, start_operator):
    def balance(*entries):
        status = {"loadBalancer": {"ingress": entries}}
        cluster.patch("Service", "phasegate-proxy", "phasegate", "/status", status=status)

    def written():
        kinds = "Ingress", "GatewayPolicy", "Event"
        found = [each["metadata"] for kind in kinds for each in cluster.get(kind)["items"]]
        return {each["uid"]: each["resourceVersion"] for each in found if each["name"] != "later"}

    (front,) = service("phasegate-proxy", namespace="phasegate")
    front["spec"]["type"] = "LoadBalancer"
    foreign = ingress("foreign", "foreign.example.com")
    foreign["spec"]["ingressClassName"] = "other"
    cluster.apply(front, service("web"), ingress(), jwt_policy("absent"), foreign)
    balance({"ip": "192.0.2.1"})
    operator = start_operator()
    wait_until(lambda: addresses(cluster) == [{"ip": "192.0.2.1"}])
    balance({"hostname": "lb.example.com"})
    wait_until(lambda: addresses(cluster) == [{"hostname": "lb.example.com"}])
    assert addresses(cluster, "foreign") is None

    before = written()
    operator.process.stop()
    start_operator().wait_ready()
    cluster.apply(ingress("later", "later.example.com"))
    wait_until(lambda: addresses(cluster, "later"))
    assert written() == before

    cluster.patch("Ingress", "app", "demo", spec={"ingressClassName": "other"})
    wait_until(lambda: addresses(cluster) is None)


def test_it_needs_rights_only_in_its_namespaces_and_waits_for_them(
    cluster, start_operator, start_proxy, echo
):
    watching = [
        ("get list watch", "ingresses services endpointslices secrets configmaps"),
        ("patch", "ingresses/status gatewaypolicies/status"),
        ("create", "events"),
    ]
    cluster.apply(
        grant("classes", None, ("list watch", "ingressclasses")),
        grant("own", "phasegate", ("get create update", "secrets configmaps leases")),
        [grant("watching", namespace, *watching) for namespace in ("phasegate", "demo")],
        [ingress(), service("web", echo), policy(access=[{"require": "false"}])],
        ingress("outside", "outside.example.com", namespace="elsewhere"),
    )
    operator = start_operator("--watch-namespace=demo", kubeconfig=cluster.kubeconfig("limited"))
    proxy = start_proxy(operator)
    # Policies that cannot be listed are not taken for no policies.
    operator.process.wait_until(lambda: "gatewaypolicies: 403" in operator.process.output())
    assert (operator.admin("/healthz").status, operator.admin("/readyz").status) == (200, 503)

    rule = "get list watch", "gatewaypolicies"
    cluster.apply([grant("policies", namespace, rule) for namespace in ("phasegate", "demo")])
    assert proxy.wait_ready().request().status == 403
    assert proxy.request("/", "outside.example.com").status == 404
    wait_until(lambda: states(cluster).get("Programmed") == ("True", "Programmed"))


def test_unrelated_secrets_are_not_held(cluster, start_operator, issuer):
    cluster.apply(ingress(), jwt_policy("keys"))
    operator = start_operator().wait_ready()
    before = memory_mib(operator.process.pid, "VmHWM")
    for number in range(30):
        cluster.create(secret(f"bulk-{number}", {"data": os.urandom(2**20 - 100)}))
    cluster.apply(secret("keys", {"public.pem": issuer.public_pem}))
    wait_until(lambda: states(cluster).get("ResolvedRefs") == ("True", "ResolvedRefs"))
    for each in (operator, start_operator().wait_ready()):
        assert memory_mib(each.process.pid, "VmHWM") < before + 5


def test_the_platform_s_labelled_config_maps_are_followed(cluster, start_operator):
    def config_map(name, namespace, **labels):
        metadata = {"name": name, "namespace": namespace, "labels": labels}
        return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata}

    label = {"phasegate.dev/scripts": "true"}
    cluster.apply(
        config_map("early", "phasegate", **label),
        config_map("plain", "phasegate"),
        config_map("tenant", "demo", **label),
    )
    operator = start_operator().wait_ready()
    assert operator.metric("references") == 1

    cluster.apply(config_map("plain", "phasegate", **label))
    wait_until(lambda: operator.metric("references") == 2)
    cluster.apply(config_map("plain", "phasegate"))
    cluster.delete("ConfigMap", "early", "phasegate")
    wait_until(lambda: operator.metric("references") == 0)

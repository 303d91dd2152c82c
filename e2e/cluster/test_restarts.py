"""What survives the operator, and what a new operator or proxy finds."""

import json
import signal
import time
from concurrent.futures import ThreadPoolExecutor

from e2e.cluster.traffic import answers, steadily
from e2e.harness.backends import Echo
from e2e.harness.manifests import (
    HOST,
    ingress,
    platform_policy,
    policy,
    secret,
    service,
    tls_secret,
)
from e2e.harness.processes import wait_until
from e2e.harness.relay import Relay
from phasegate_operator.kube.api import collection_path

REGEX = {"nginx.ingress.kubernetes.io/use-regex": "true"}


def jwt_from(name):
    return {"jwt": {"secretRef": {"name": name, "key": "public.pem"}}}


def test_broken_objects_affect_only_themselves_before_and_after_a_restart(
    cluster, start_operator, start_proxy, echo
):
    cluster.apply(
        ingress(),
        service("web", echo),
        ingress(
            "bad",
            "bad.example.com",
            {"/(shop": "web"},
            path_type="ImplementationSpecific",
            annotations=REGEX,
        ),
        ingress("keyless", "keyless.example.com"),
        policy("keyless", "keyless", access=[jwt_from("absent")]),
        ingress("typo", "typo.example.com"),
        policy("typo", "typo", access=[{"reqire": "false"}]),
    )
    operator = start_operator()
    proxy = start_proxy(operator).wait_ready()
    cluster.apply(ingress("new", "new.example.com"))
    answers(proxy, 200, "new.example.com")

    def statuses(proxy):
        hosts = "app", "new", "keyless", "typo"
        return [proxy.request("/", f"{host}.example.com").status for host in hosts]

    assert statuses(proxy) == [200, 200, 503, 503]
    assert {event["type"] for event in wait_until(lambda: cluster.events("bad"))} == {"Warning"}
    ours = cluster.kubectl("get", "events", "-A", "--field-selector=source=phasegate")
    assert "ingress/bad" in ours.stdout
    assert "reqire" in wait_until(lambda: cluster.conditions("typo"))["Accepted"]["message"]
    assert wait_until(lambda: cluster.conditions("keyless"))["ResolvedRefs"]["status"] == "False"

    with steadily(200, proxy), steadily(503, proxy, host="keyless.example.com"):
        assert operator.process.stop() == 0
        operator = start_operator(port=operator.port)
        assert statuses(start_proxy(operator).wait_ready()) == [200, 200, 503, 503]
        wait_until(lambda: operator.metric("proxies") == 2)
    assert operator.metric("broken_objects") >= 1


def test_a_policy_nested_thousands_deep_closes_only_its_own_host(
    cluster, start_operator, start_proxy, echo
):
    def create_deep(name):
        deep = '{"anyOf": [' * 2000 + "]}" * 2000
        text = json.dumps(policy(name, name, acess=["DEEP"])).replace('"DEEP"', deep)
        path = collection_path("GatewayPolicy", "demo")
        assert cluster.request("POST", path, text.encode()).status == 201

    hosts = [ingress(name, f"{name}.example.com") for name in ("app", "listed", "watched")]
    cluster.apply(hosts, service("web", echo))
    create_deep("listed")
    operator = start_operator()
    proxy = start_proxy(operator).wait_ready()
    create_deep("watched")

    answers(proxy, 503, "watched.example.com")
    assert (proxy.request("/", "listed.example.com").status, proxy.request().status) == (503, 200)
    assert "acess" in wait_until(lambda: cluster.conditions("watched"))["Accepted"]["message"]
    assert "Cannot" not in operator.process.output()


def test_a_restart_keeps_host_claims_and_the_last_good_platform_policy(
    cluster, start_operator, start_proxy, own, echo
):
    def platform(access):
        return platform_policy(access=access, response=[{"headers": {"set": {"X-Seen": "yes"}}}])

    rival = own(Echo("rival"))
    cluster.apply(
        ingress("older", "old.example.com", namespace="rival"),
        service("web", rival, namespace="rival"),
        platform([{"require": "!request.under('/private')"}]),
    )
    operator = start_operator()
    proxy = start_proxy(operator).wait_ready()
    # Kubernetes dates objects to the second, and a tie would go to the right namespace by name.
    created = cluster.get("Ingress", "older", "rival")["metadata"]["creationTimestamp"]
    wait_until(lambda: time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime()) > created)
    cluster.apply(ingress(), service("web", echo))
    answers(proxy, 200)

    cluster.apply(ingress("older", HOST, namespace="rival"), platform([{"require": "(("}]))
    wait_until(lambda: operator.metric("last_good_revisions") == 1)
    wait_until(lambda: cluster.events("older", "rival"))
    operator.process.stop()

    proxy = start_proxy(start_operator()).wait_ready()
    response = proxy.request()
    assert (response.header("X-Backend"), response.header("X-Seen")) == ("web", "yes")
    assert proxy.request("/private").status == 403
    conditions = wait_until(lambda: cluster.conditions("platform", "phasegate"))
    assert conditions["Accepted"]["status"] == "False"


def test_a_proxy_is_not_ready_before_it_has_every_route(
    cluster, start_operator, start_proxy, own, echo, root_authority
):
    last = "app-999.example.com"
    cluster.apply(service("web", echo), tls_secret("last", root_authority.issue(last)))
    many = [ingress(f"app-{n:03}", f"app-{n:03}.example.com") for n in range(999)]
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(cluster.create, [*many, ingress("app-999", last, tls="last")]))
    api = own(Relay(cluster.port, latency=0.05))
    proxy = start_proxy(start_operator(kubeconfig=cluster.kubeconfig(port=api.port)))

    proxy.wait_ready()
    with proxy.connect_tls(last, root_authority.client_context()) as wire:
        assert wire.request("/", last).status == 200


def test_the_standby_takes_over(cluster, start_operator, start_proxy, own, echo, issuer):
    cluster.apply(
        ingress(),
        service("web", echo),
        policy(access=[jwt_from("keys")]),
        secret("keys", {"public.pem": issuer.public_pem}),
    )
    operators = [start_operator(), start_operator()]
    leader, standby = sorted(operators, key=lambda each: -each.wait_ready().metric("leader"))
    feed = own(Relay(standby.port, leader.port))
    proxy = start_proxy(leader, via=feed.port).wait_ready()
    assert (leader.metric("proxies"), standby.metric("leader")) == (1, 0)

    with steadily(200, proxy, headers=issuer.bearer()):
        leader.process.signal(signal.SIGTERM)
        assert leader.process.wait() == 0
        holder = cluster.get("Lease", "phasegate-operator", "phasegate")["spec"]
        assert not holder.get("holderIdentity", "").endswith(f":{leader.port}")
        cluster.apply(ingress("new", "new.example.com"))
        answers(proxy, 200, "new.example.com")
    assert standby.metric("leader") == 1

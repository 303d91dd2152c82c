"""The operator loses the API server."""

from e2e.cluster.traffic import answers, steadily
from e2e.harness.manifests import ingress, policy, secret, service
from e2e.harness.processes import wait_until
from e2e.harness.relay import Relay


def test_changes_made_while_the_watches_were_cut_off_are_found(
    cluster, start_operator, start_proxy, own, echo, issuer
):
    keys = {"jwt": {"secretRef": {"name": "keys", "key": "public.pem"}}}
    cluster.apply(
        ingress(),
        service("web", echo),
        ingress("doomed", "doomed.example.com"),
        ingress("guarded", "guarded.example.com"),
        policy("guarded", "guarded", access=[keys]),
        secret("keys", {"public.pem": issuer.public_pem}),
    )
    api = own(Relay(cluster.port))
    operator = start_operator(kubeconfig=cluster.kubeconfig(port=api.port))
    proxy = start_proxy(operator).wait_ready()
    assert proxy.request("/", "doomed.example.com").status == 200

    with steadily(200, proxy):
        api.cut()
        cluster.delete("Ingress", "doomed")
        cluster.delete("Secret", "keys")
        # A new API server has no history to resume a watch from.
        cluster.api_server.kill()
        cluster.start_api_server()
        newcomer = start_proxy(operator).wait_ready()
        assert newcomer.request("/", "doomed.example.com").status == 200
        api.mend()
        for each in (proxy, newcomer):
            answers(each, 404, "doomed.example.com")
            answers(each, 503, "guarded.example.com")


def test_a_leader_that_is_cut_off_loses_its_proxies_to_the_next(
    cluster, start_operator, start_proxy, own, echo
):
    cluster.apply(ingress(), service("web", echo))
    api = own(Relay(cluster.port))
    leader = start_operator(kubeconfig=cluster.kubeconfig(port=api.port)).wait_ready()
    standby = start_operator()
    feed = own(Relay(leader.port, standby.port))
    proxy = start_proxy(leader, via=feed.port).wait_ready()
    standby.wait_ready()

    with steadily(200, proxy):
        api.cut()
        cluster.apply(ingress("new", "new.example.com"))
        answers(proxy, 200, "new.example.com")
    assert (leader.metric("leader"), standby.metric("leader")) == (0, 1)

    # Offered only the old leader, the proxy keeps what it has.
    feed.ports[:] = [leader.port]
    feed.cut()
    feed.mend()
    proxy.process.wait_until(lambda: "older configuration" in proxy.process.output())
    assert proxy.request("/", "new.example.com").status == 200
    api.mend()
    wait_until(lambda: "Standing by" in leader.process.output())

"""`status` and `explain` reach the operator and a proxy through a real kubelet."""

import json

from e2e.harness.manifests import ingress
from e2e.harness.processes import PHASEGATE
from e2e.pods.harness.cluster import names
from e2e.pods.harness.release import PROXIES


def test_status_and_explain(cluster, release, shop, traffic):
    def ask(*arguments):
        options = "--namespace", release.namespace.name, "--output=json"
        return json.loads(cluster.client(*PHASEGATE, *arguments, *options).stdout)

    shop.apply(ingress("asked", "asked.example.com"))
    traffic.wait_for(200, "asked.example.com")
    pods = sorted(names(release.namespace.settled(PROXIES, 2)))

    assert list(ask("status")["proxies"]) == pods
    assert list(ask("status", "--pod", pods[0])["proxies"]) == pods[:1]
    assert ask("explain", "asked.example.com")["upstream"]["endpoints"]

"""What needs the image's Python, its read-only root, or a kubelet."""

import json

from e2e.harness.manifests import ingress, policy, scripts, tls_secret
from e2e.pods.harness.cluster import names
from e2e.pods.harness.commands import until
from e2e.pods.harness.release import LOAD_BALANCER_IP, PROXIES

COUNTER = """
def content(ctx):
    count = ctx.shared("stats").incr("total", 1, init=0)
    return ctx.respond(200, f"{ctx.shared('features').get('colour')} {count}")
"""


def test_https_with_a_tenant_s_certificate(traffic, shop, root_authority):
    host = "secure.example.com"
    shop.apply(tls_secret("tls", root_authority.issue(host)), ingress("tls", host, tls="tls"))
    traffic.wait_for(308, host)

    (reply,) = traffic.send(
        [f"{LOAD_BALANCER_IP}:443"], host, authority=root_authority.pem.decode()
    )

    assert json.loads(reply["body"])["headers"]["x-forwarded-proto"] == "https"


def test_a_script_counts_and_reads_a_switch(traffic, release, shop):
    release.namespace.apply(scripts(counter=COUNTER))
    release.phasegate("dict", "set", "features", "colour", "green")
    shop.apply(
        policy("script", "script", content={"script": {"name": "counter"}}),
        ingress("script", "script.example.com"),
    )

    def counted():
        for proxy in traffic.proxies():
            replies = traffic.send([proxy] * 4, "script.example.com")
            colour, _, first = replies[0]["body"].partition(" ")
            assert colour == "green"
            assert replies[-1]["body"] == f"green {int(first) + 3}"

    until(counted)


def test_status_and_explain_reach_the_fleet_through_a_port_forward(traffic, release, shop):
    shop.apply(policy("why", "why", access=[{"require": "false"}]), ingress("why", "why.example"))
    traffic.wait_for(403, "why.example")
    first, second = names(release.namespace.pods(PROXIES))

    status = release.phasegate("status")

    assert first in status and second in status
    assert first in release.phasegate("status", f"--pod={first}")
    assert f"{shop.name}/why" in release.phasegate(
        "explain", "http://why.example/", "--expect-status=403"
    )

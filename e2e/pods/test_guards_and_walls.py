"""A broken guard closes and namespaces are walls, webhook or not."""

import json

import pytest

from e2e.harness.manifests import ingress, policy, secret
from e2e.pods.harness.cluster import conditions
from e2e.pods.harness.commands import until

MISSPELT = [{"rateLimt": {"requests": 1, "per": "1h"}}]
TEAPOT = {"respond": {"status": 418}}


@pytest.fixture(scope="module", params=["up", "down"])
def webhook(request, release, shop):
    """Down, the API server cannot reach it, while the operator goes on working."""

    def point_at(service, refusing):
        change = {
            "op": "replace",
            "path": "/webhooks/0/clientConfig/service/name",
            "value": service,
        }
        configuration = f"validatingwebhookconfiguration/phasegate.{release.namespace.name}"
        shop.kubectl("patch", configuration, "--type=json", f"--patch={json.dumps([change])}")

        def took_effect():
            broken = policy(access=[{"require": "1 +"}])
            result = shop.apply(broken, flags=["--dry-run=server"], check=False)
            assert bool(result.returncode) == refusing, result.stderr

        until(took_effect)

    if request.param == "down":
        point_at("absent", refusing=False)
        yield "down"
    point_at("phasegate-operator", refusing=True)
    if request.param == "up":
        yield "up"


@pytest.fixture(scope="module")
def unused_hosts(traffic, shop):
    """Made together, because a new Ingress waits a second for its policies."""
    hosts = [f"guarded-{number}.example.com" for number in range(20)]
    shop.apply(*(ingress(host, host) for host in hosts))
    traffic.wait_for(200, hosts[-1])
    return hosts


@pytest.fixture
def serve(webhook, unused_hosts):
    """A host of the test's own, which is also the name of its Ingress."""
    return unused_hosts.pop()


def reports(namespace, name, condition):
    """Waits for a policy's condition to be false, and returns its message."""

    def check():
        found = namespace.get("gatewaypolicy", name)
        assert conditions(found).get(condition) == "False"
        return next(c["message"] for c in found["status"]["conditions"] if c["type"] == condition)

    return until(check)


def test_a_misspelt_guard_is_refused_or_closes_its_host(webhook, serve, traffic, shop):
    result = shop.apply(policy(serve, serve, access=MISSPELT), check=False)

    if webhook == "up":
        assert result.returncode
        assert "rateLimt" in result.stderr
        assert "rateLimit" in result.stderr
        assert traffic.statuses(serve) == {200}
    else:
        assert not result.returncode, result.stderr
        traffic.wait_for(503, serve)
        assert "rateLimt" in reports(shop, serve, "Accepted")


def test_a_bad_ingress_is_refused_or_closed_alone(webhook, serve, traffic, shop):
    annotations = {"nginx.ingress.kubernetes.io/use-regex": "true"}
    paths = {"/(shop": "web"}
    bad = ingress(
        f"bad-{serve}",
        f"bad-{serve}",
        paths,
        path_type="ImplementationSpecific",
        annotations=annotations,
    )
    result = shop.apply(bad, check=False)

    if webhook == "up":
        assert result.returncode
        assert "spec.rules[0].http.paths[0]" in result.stderr
    else:
        assert not result.returncode, result.stderr

        def warned():
            selector = f"--field-selector=involvedObject.name=bad-{serve},type=Warning"
            assert shop.get("events", selector)["items"]

        until(warned)
    assert traffic.statuses(serve) == {200}


def test_a_guard_is_closed_until_its_own_secret_arrives(
    webhook, serve, traffic, shop, rival, issuer
):
    keys = secret(serve, {"public.pem": issuer.public_pem})
    rival.apply(keys)
    guard = {"jwt": {"secretRef": {"name": serve, "key": "public.pem"}}}
    token = {"authorization": f"Bearer {issuer.token('ada')}"}

    result = shop.apply(policy(serve, serve, access=[guard]))

    assert ("Warning" in result.stderr) == (webhook == "up")
    traffic.wait_for(503, serve, headers=token)
    assert serve in reports(shop, serve, "ResolvedRefs")

    shop.apply(keys)
    traffic.wait_for(200, serve, headers=token)
    assert traffic.statuses(serve) == {401}

    shop.kubectl("delete", "secret", serve)
    traffic.wait_for(503, serve, headers=token)


def test_a_required_policy_cannot_be_left_out(serve, traffic, shop):
    shop.apply(ingress(serve, serve, annotations={"phasegate.dev/require-policy": serve}))
    traffic.wait_for(503, serve)

    shop.apply(policy(serve, serve, access=[{"require": "false"}]))
    traffic.wait_for(403, serve)


def test_a_rival_cannot_take_or_govern_a_host(webhook, serve, traffic, rival):
    own = f"rival-{serve}"
    rival.apply(ingress(own, own))
    attempts = [
        ingress(serve, serve, {"/": "web", "/more": "web"}),
        policy(serve, serve, content=TEAPOT),
        policy(f"all-{serve}", targetRefs=[{"kind": "IngressClass"}], content=TEAPOT),
    ]
    results = [rival.apply(attempt, check=False) for attempt in attempts]
    if webhook == "up":
        assert serve in results[0].stderr
        assert results[2].returncode
    else:
        assert not any(result.returncode for result in results)
        assert reports(rival, f"all-{serve}", "Accepted")

    # Each kind's changes arrive in order, so once these two have, the attempts have too.
    rival.apply(ingress(own, own, {"/last": "web"}), policy(own, own, content=TEAPOT))
    traffic.wait_for(404, own)
    traffic.wait_for(418, own, "/last")

    assert traffic.statuses(serve) == traffic.statuses(serve, "/more") == {200}
    rival.kubectl("delete", "gatewaypolicies,ingresses", "--all")


def test_namespaces_do_not_share_a_counter(serve, traffic, shop, rival):
    limit = policy(
        serve, serve, access=[{"rateLimit": {"requests": 10, "per": "1h"}}], content=TEAPOT
    )
    rival.apply(limit, ingress(serve, f"rival-{serve}"))
    shop.apply(limit)
    for namespace in (rival, shop):
        namespace.kubectl("wait", "--for=condition=Programmed", f"gatewaypolicy/{serve}")

    assert traffic.spread(f"rival-{serve}") == traffic.spread(serve) == {418: 10, 429: 20}

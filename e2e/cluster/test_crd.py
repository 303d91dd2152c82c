"""The generated CRD in a real API server, and our reading of YAML beside kubectl's."""

import json

from e2e.harness import manifests
from e2e.harness.processes import wait_until
from phasegate_operator.files.manifests import read_manifests

SCALARS = (
    "[y, N, yes, Off, nO, ~, 010, 0o10, 0x1F, 0b11, 09, 1_000, +1, 1e3, 10.0, .5, 1:30, 1.2.3, =,"
    " 2026-01-01, 2026-01-01T00:00:00Z, !!str 1, !!binary aGk=, {1: a, on: b},"
    " &a {p: 1, q: 1}, {<<: *a, q: 2}]"
)


def test_a_policy_is_stored_exactly_as_written(cluster):
    policy = manifests.policy(
        acess=[{"require": "true"}],
        access=[{"rateLimit": {"requests": 1, "per": "1s", "kye": "claims.sub"}}, {"jtw": {}}],
        content={"proxy": {"retries": {}, "maxBodySize": "1Mi"}},
    )
    policy["rewrite"] = [{"path": {"prefix": "/", "to": "/v2/"}}]
    cluster.apply(policy)
    stored = cluster.get("GatewayPolicy", "app")
    assert (stored["spec"], stored["rewrite"]) == (policy["spec"], policy["rewrite"])
    columns = cluster.kubectl("get", "gwp", "-A").stdout.split()
    assert {"TARGET", "ACCEPTED", "RESOLVEDREFS", "PROGRAMMED"} <= set(columns)


def test_the_schema_refuses_a_value_out_of_range(cluster):
    result = cluster.apply(manifests.policy(access=[{"throttle": {"rate": 0}}]), check=False)
    assert result.returncode and "spec.access[0].throttle.rate" in result.stderr


def test_kubectl_explains_a_field(cluster):
    field = "gatewaypolicy.spec.access.jwt.issuer"
    text = wait_until(lambda: cluster.kubectl("explain", field, check=False).stdout)
    assert "The `iss` that a token must have." in text


def test_yaml_is_read_as_kubectl_reads_it(cluster):
    text = (
        "apiVersion: phasegate.dev/v1alpha1\nkind: GatewayPolicy\nmetadata: {name: a}\n"
        f"spec: {SCALARS}\n"
    )
    theirs = cluster.kubectl("create", "--dry-run=client", "-o", "json", "-f", "-", stdin=text)
    ((_, ours),) = read_manifests(text.encode())
    assert json.dumps(ours["spec"]) == json.dumps(json.loads(theirs.stdout)["spec"])

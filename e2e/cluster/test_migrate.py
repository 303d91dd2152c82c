import json
import os
import subprocess
from pathlib import Path

from e2e.harness import manifests
from e2e.harness.processes import PHASEGATE

ESTATE = Path(__file__).parents[2] / "cli/tests/ingress-nginx.yaml"
MAY_LIST_INGRESSES = """
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: list-ingresses}
rules: [{apiGroups: [networking.k8s.io], resources: [ingresses], verbs: [list]}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: list-ingresses}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: list-ingresses}
subjects: [{apiGroup: rbac.authorization.k8s.io, kind: User, name: limited}]
"""


def migrate(cluster, user, *arguments):
    env = {**os.environ, "KUBECONFIG": str(cluster.kubeconfig(user))}
    command = [*PHASEGATE, "migrate", *arguments]
    return subprocess.run(command, env=env, capture_output=True, text=True, check=True)


def judged(result):
    report = json.loads(result.stdout)
    return {each["name"]: each for each in report["ingresses"] + report["controller"]}


def test_a_live_cluster_is_assessed_and_accepts_what_is_emitted(cluster):
    # The controller's ConfigMap is found by its label, wherever it is.
    estate = ESTATE.read_text().replace("namespace: ingress-nginx", "namespace: edge")
    estate = estate.replace(
        "-controller, ", "-controller, labels: {app.kubernetes.io/name: ingress-nginx}, "
    )
    services = [manifests.service("web", namespace=each) for each in ("web", "finance")]
    cluster.apply(estate, services, manifests.secret("users", {"auth": b"a:{PLAIN}b"}, "web"))
    found = judged(migrate(cluster, "admin", "-o", "json"))
    assert (found["api"]["verdict"], found["api"]["unchecked"]) == ("differs", [])
    assert "Secret web/example-tls was not found" in str(found["site"]["findings"])
    assert "--nginx-configmap edge/" in str(found["ingress-nginx-controller"]["findings"])
    assert found["ingress-nginx-tcp"]["verdict"] == "attention"

    cluster.apply(migrate(cluster, "admin", "--emit").stdout)
    assert len(cluster.get("GatewayPolicy", namespace="")["items"]) == 4


def test_the_right_to_list_ingresses_is_enough(cluster):
    cluster.apply(ESTATE.read_text(), MAY_LIST_INGRESSES)
    try:
        result = migrate(cluster, "limited", "-o", "json")
    finally:
        cluster.kubectl("delete", "-f", "-", stdin=MAY_LIST_INGRESSES)
    assert "Secret web/users was not found" in judged(result)["api"]["unchecked"]
    assert 'cannot get resource "secrets"' in result.stderr

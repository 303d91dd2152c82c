"""The webhook, up and down."""

import pytest
import urllib3

from e2e.cluster.traffic import answers
from e2e.harness.credentials import trusting_context
from e2e.harness.manifests import ingress, policy, secret, service
from e2e.harness.processes import free_port, wait_until

CONFIGURATION = """
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata: {{name: phasegate.phasegate}}
webhooks:
  - name: validate.phasegate.dev
    clientConfig: {{url: "https://127.0.0.1:{port}"}}
    rules:
      - apiGroups: [phasegate.dev, networking.k8s.io]
        apiVersions: ["*"]
        resources: [gatewaypolicies, ingresses]
        operations: [CREATE, UPDATE]
    failurePolicy: Ignore
    sideEffects: None
    admissionReviewVersions: [v1]
"""
MISSPELT = policy(access=[{"reqire": "false"}])


def test_mistakes_are_refused_while_it_is_up_and_closed_when_it_is_down(
    cluster, start_operator, start_proxy, echo, issuer
):
    def dry_run(manifest):
        return cluster.apply(manifest, flags=["--dry-run=server"], check=False)

    port = free_port()
    cluster.apply(CONFIGURATION.format(port=port), ingress(), service("web", echo))
    operator = start_operator(f"--webhook=127.0.0.1:{port}")
    proxy = start_proxy(operator).wait_ready()

    wait_until(lambda: dry_run(MISSPELT).returncode, "the API server to trust the webhook")
    # Its answers tell what other namespaces hold, and only the API server knows where to ask.
    stranger = urllib3.PoolManager(ssl_context=trusting_context(), cert_reqs="CERT_NONE")
    with pytest.warns(urllib3.exceptions.InsecureRequestWarning):
        assert stranger.request("POST", f"https://127.0.0.1:{port}/validate/é").status == 404
    refusal = cluster.apply(MISSPELT, check=False).stderr
    assert all(part in refusal for part in ("spec.access[0]", "reqire", "require"))
    assert "spec.access[0].require" in dry_run(policy(access=[{"require": "(("}])).stderr

    snippet = {"nginx.ingress.kubernetes.io/configuration-snippet": "access_by_lua_block {}"}
    unsupported = ingress("snippet", "snippet.example.com", annotations=snippet)
    assert "denied the request" in dry_run(unsupported).stderr
    unsupported["spec"]["ingressClassName"] = "other"
    assert dry_run(unsupported).returncode == 0

    guarded = policy(access=[{"jwt": {"secretRef": {"name": "keys", "key": "public.pem"}}}])
    early = dry_run(guarded)
    assert early.returncode == 0
    assert "Warning: spec.access[0].jwt.secretRef" in early.stderr
    cluster.apply(secret("keys", {"public.pem": issuer.public_pem}))
    assert dry_run(guarded).stderr == ""

    # Judging an object takes no claim and changes no route.
    assert dry_run(ingress("new", "new.example.com", namespace="rival")).returncode == 0
    cluster.apply(ingress("new", "new.example.com"))
    answers(proxy, 200, "new.example.com")
    assert proxy.request().status == 200

    operator.process.stop()
    cluster.apply(MISSPELT)
    start_operator(f"--webhook=127.0.0.1:{port}", port=operator.port)
    answers(proxy, 503)
    cluster.kubectl("label", "gatewaypolicy/app", "-n", "demo", "team=shop")


def test_a_shadow_serves_but_refuses_nothing_and_leaves_ingresses_unmarked(
    cluster, start_operator, start_proxy, echo
):
    port = free_port()
    orphan = ingress("orphan", "orphan.example.com", {"/": "absent"})
    cluster.apply(CONFIGURATION.format(port=port), ingress(), service("web", echo), orphan)
    theirs = {"loadBalancer": {"ingress": [{"ip": "192.0.2.1"}]}}
    cluster.patch("Ingress", "app", "demo", "/status", status=theirs)
    arguments = "--shadow", "--publish-address=192.0.2.2", f"--webhook=127.0.0.1:{port}"
    assert start_proxy(start_operator(*arguments)).wait_ready().request().status == 200

    dry_run = ["--dry-run=server"]
    wait_until(lambda: "Warning: spec.access[0]" in cluster.apply(MISSPELT, flags=dry_run).stderr)
    cluster.apply(MISSPELT)
    wait_until(lambda: cluster.events("app"))
    assert cluster.get("Ingress", "app")["status"] == theirs
    assert not cluster.events("orphan")

import json
import shlex
from pathlib import Path

import pytest
import yaml
from in_process import phasegate

from e2e.harness import manifests

ESTATE = Path(__file__).with_name("ingress-nginx.yaml")
PREFIX = "nginx.ingress.kubernetes.io/"


def report(*objects):
    source = ("-f", "-") if objects else ("-f", ESTATE)
    result = phasegate("migrate", *source, "-o", "json", stdin=manifests.to_yaml(objects))
    assert result.exit_code == 0
    return json.loads(result.stdout)


def emitted(*objects):
    result = phasegate("migrate", "-f", "-", "--emit", stdin=manifests.to_yaml(objects))
    policies = filter(None, yaml.safe_load_all(result.stdout))
    return {policy["metadata"]["name"]: policy for policy in policies}, result


def annotated(values, **options):
    return manifests.ingress(annotations={PREFIX + k: v for k, v in values.items()}, **options)


def test_each_ingress_gets_a_verdict_and_its_reasons():
    found = report()
    judged = {each["name"]: each for each in found["ingresses"]}
    assert {name: each["verdict"] for name, each in judged.items()} == {
        "billing": "works", "api": "differs", "lua": "attention", "site": "attention"
    }  # fmt: skip
    assert found["summary"] == {"works": 1, "differs": 1, "attention": 2}
    assert found["skipped"] == {"web/other": "alb"}
    assert judged["api"]["findings"][0]["field"] == f"metadata.annotations.{PREFIX}rewrite-target"
    assert "Secret web/users was not found" in judged["api"]["unchecked"]


def test_the_text_names_lua_hooks_streams_and_shared_hosts():
    output = phasegate("migrate", "-f", ESTATE).stdout
    for expected in (
        "Ingress finance/billing: works as is",
        "Ingress web/lua: needs attention",
        "line 1: `access_by_lua_block` is Lua; a script's `access` hook replaces it",
        "line 4: `header_filter_by_lua_block` is Lua; a script's `response` hook replaces it",
        "TCP services are unsupported, so data/postgres:5432 is not reachable on port 5432",
        "not served until the `sharedHosts` grant",
    ):
        assert expected in output


def test_what_is_emitted_passes_check_and_settles_the_shared_host():
    policies, result = emitted(ESTATE.read_text())
    assert policies.keys() == {"nginx-shared-hosts", "site-nginx", "api-nginx", "api-nginx-1"}
    assert policies["nginx-shared-hosts"]["spec"]["sharedHosts"] == [
        {
            "host": "example.com",
            "owner": "web",
            "paths": {"/billing": "finance", "/billing/help": "web"},
        }
    ]
    assert "Ingress web/lua keeps its annotations" in result.stderr
    assert report(ESTATE.read_text(), result.stdout)["summary"]["attention"] == 1
    assert "0 errors" in phasegate("check", "-", stdin=result.stdout).stdout


def test_the_advice_is_a_command_that_leaves_routing_on_the_ingress():
    _, result = emitted(
        annotated({"rewrite-target": "/$1", "app-root": "/a"}, paths={"/(.*)": "web"})
    )
    comment = " ".join(line.strip("# \\") for line in result.stdout.splitlines()[2:5])
    assert shlex.split(comment) == [
        *("kubectl", "annotate", "--overwrite", "-n", "demo", "ingress", "app"),
        *(f"{PREFIX}rewrite-target-", f"{PREFIX}use-regex=true"),
    ]


@pytest.mark.parametrize(
    ("pattern", "prefix"),
    [("/shop(/|$)(.*)", "/shop"), ("/api/v[0-9]+/x", "/api"), (r"/a\.b/.*", "/a.b")],
)
def test_a_pattern_is_granted_the_segments_that_it_starts_with(pattern, prefix):
    guest = annotated({"use-regex": "true"}, paths={pattern: "web"}, namespace="guest")
    policies, _ = emitted(manifests.ingress(tls="certificate"), guest)
    assert policies["nginx-shared-hosts"]["spec"]["sharedHosts"][0]["paths"] == {prefix: "guest"}


def test_no_policy_is_emitted_where_a_global_guard_would_come_back():
    config_map = """
    apiVersion: v1
    kind: ConfigMap
    metadata: {name: ingress-nginx-controller, namespace: ingress-nginx}
    data: {whitelist-source-range: 10.0.0.0/8}
    """
    policies, result = emitted(annotated({"whitelist-source-range": "0.0.0.0/0"}), config_map)
    assert not policies and "controller's ConfigMap" in result.stderr


def test_a_policy_lifts_a_default_as_its_annotation_did():
    policies, _ = emitted(annotated({"proxy-body-size": "0"}))
    assert policies["app-nginx"]["spec"]["content"]["proxy"] == {"maxBodySize": "unlimited"}


def test_classes_with_their_own_controllers_do_not_clash():
    public, private = manifests.ingress("public"), manifests.ingress("private")
    public["spec"]["ingressClassName"] = "nginx"
    private["spec"]["ingressClassName"] = "nginx-internal"
    assert report(public, private)["summary"] == {"works": 1, "differs": 1, "attention": 0}


def test_input_that_cannot_be_read_is_an_error(tmp_path, monkeypatch):
    result = phasegate("migrate", "-f", tmp_path / "absent.yaml")
    assert (result.exit_code, result.stdout) == (1, "") and "absent.yaml" in result.stderr
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "absent"))
    result = phasegate("migrate")
    assert result.exit_code == 1 and "give -f PATH" in result.stderr


@pytest.mark.parametrize("spec", [None, {"sharedHosts": None}, {"sharedHosts": ["example.com"]}])
def test_a_broken_grant_is_replaced(spec):
    metadata = {"name": "nginx-shared-hosts", "namespace": "phasegate"}
    broken = manifests.policy() | {"metadata": metadata, "spec": spec}
    policies, _ = emitted(ESTATE.read_text(), broken)
    assert policies["nginx-shared-hosts"] == emitted(ESTATE.read_text())[0]["nginx-shared-hosts"]

"""The chart as `helm template` renders it, with Helm 3 and Helm 4."""

import json
import os
import subprocess
import tomllib

import pytest
import yaml

from e2e.harness.tools import REPOSITORY, prefix, tool
from e2e.pods.harness.release import HELM_3

CHART = REPOSITORY / "charts/phasegate"
WORKLOADS = ("Deployment", "DaemonSet", "StatefulSet")

EVERY_OPTION = {
    "imagePullSecrets": [{"name": "registry"}],
    "image": {"digest": "sha256:" + "0" * 64},
    "ingressClass": {"name": "edge", "default": True},
    "watchNamespaces": ["shop", "123"],
    "defaultCertificate": "gateway/fallback",
    "tracing": {"endpoint": "http://collector:4318", "percent": 0.5},
    "nginxCompat": True,
    "nginxConfigMap": "gateway/nginx",
    "nginxLimitScope": "cluster",
    "networkPolicy": {"metricsFrom": [{"namespaceSelector": {"matchLabels": {"a": "b"}}}]},
    "proxy": {
        "autoscaling": {"enabled": True},
        "workers": 3,
        "trustedProxies": ["10.0.0.0/8", "fd00::/8"],
        "proxyProtocol": True,
        "service": {"nodePorts": {"http": 30080}, "annotations": {"a": "true"}},
        "extraEnv": [{"name": "A", "value": "1"}],
        "extraVolumes": [{"name": "ca", "configMap": {"name": "ca"}}],
        "extraVolumeMounts": [{"name": "ca", "mountPath": "/ca"}],
        "podLabels": {"team": "edge", "app.kubernetes.io/component": "mine"},
        "tolerations": [{"operator": "Exists"}],
        "nodeSelector": {"edge": "true"},
    },
    "operator": {"publishAddresses": ["edge.example.com"], "priorityClassName": "high"},
    "redis": {"shards": 5, "replicasPerShard": 2, "podAnnotations": {"a": "b"}},
}


@pytest.fixture(scope="module", params=["helm3", "helm4"])
def helm(request, tmp_path_factory):
    old = request.param == "helm3"
    program = prefix(HELM_3) / "bin/helm" if old else tool("helm")
    home = tmp_path_factory.mktemp("helm")
    environment = {"HOME": str(home), "KUBECONFIG": str(home / "absent")}

    def run(*arguments, values=None):
        command = [program, *arguments, "--values=-"]
        stdin = json.dumps(values or {})
        return subprocess.run(command, input=stdin, env=environment, capture_output=True, text=True)

    return run


@pytest.fixture(scope="module")
def render(helm):
    def run(values=None, release="phasegate", chart=CHART):
        result = helm("template", release, chart, "--namespace=gateway", values=values)
        assert result.returncode == 0, result.stderr
        return [found for found in yaml.load_all(result.stdout, yaml.CSafeLoader) if found]

    return run


@pytest.fixture(scope="module")
def defaults(render):
    return render()


def of_kind(objects, *kinds):
    return [found for found in objects if found["kind"] in kinds]


def find(objects, kind, name):
    (found,) = [found for found in of_kind(objects, kind) if found["metadata"]["name"] == name]
    return found


def proxy_container(objects, kind="Deployment"):
    return find(objects, kind, "phasegate-proxy")["spec"]["template"]["spec"]["containers"][0]


def proxy_environment(objects):
    return {variable.pop("name"): variable for variable in proxy_container(objects)["env"]}


@pytest.mark.parametrize("values", [{}, EVERY_OPTION], ids=["defaults", "every option"])
def test_lint(helm, values):
    result = helm("lint", "--strict", CHART, values=values)

    assert result.returncode == 0, result.stdout


def test_versions_agree():
    chart = yaml.safe_load((CHART / "Chart.yaml").read_text())
    project = tomllib.loads((REPOSITORY / "pyproject.toml").read_text())["project"]

    assert chart["version"] == chart["appVersion"] == project["version"]


def test_gitops_needs_no_hook_secret_or_cluster(render, defaults):
    hooks = [found["metadata"].get("annotations", {}).get("helm.sh/hook") for found in defaults]

    assert render() == defaults
    assert set(hooks) == {None, "test"}
    assert not of_kind(defaults, "Secret")
    assert not any("lookup" in path.read_text() for path in CHART.glob("templates/**/*.*"))


def test_the_crd_is_the_generated_one_and_is_never_deleted(render, defaults):
    (crd,) = of_kind(defaults, "CustomResourceDefinition")
    generated = yaml.safe_load((REPOSITORY / "crds/gatewaypolicies.yaml").read_text())

    assert crd["spec"] == generated["spec"]
    assert crd["metadata"]["annotations"]["helm.sh/resource-policy"] == "keep"
    assert not of_kind(render({"crds": {"install": False}}), "CustomResourceDefinition")


def test_every_selector_finds_its_own_pods(render):
    objects = render(EVERY_OPTION)
    pods = [
        found["spec"]["template"]["metadata"]["labels"] for found in of_kind(objects, *WORKLOADS)
    ]

    for found in of_kind(objects, *WORKLOADS, "Service", "PodDisruptionBudget", "NetworkPolicy"):
        selector = found["spec"].get("selector") or found["spec"]["podSelector"]
        wanted = selector.get("matchLabels", selector).items()
        selected = [
            labels["app.kubernetes.io/component"] for labels in pods if wanted <= labels.items()
        ]
        component = found["metadata"]["labels"]["app.kubernetes.io/component"]
        # Its port is a name, which only proxies and operators have.
        scraped = ["operator", "proxy", "redis"]
        assert sorted(selected) == (scraped if component == "metrics" else [component])


@pytest.mark.parametrize(
    ("component", "port", "peers"),
    [
        ("operator", 9443, {"proxy"}),
        ("redis", 6379, {"proxy", "redis", "test"}),
        ("redis", 16379, {"redis"}),
    ],
)
def test_private_ports_admit_only_the_release(defaults, component, port, peers):
    rules = find(defaults, "NetworkPolicy", f"phasegate-{component}")["spec"]["ingress"]
    admitted = [peer for rule in rules if {"port": port} in rule["ports"] for peer in rule["from"]]

    assert all(peer.keys() == {"podSelector"} for peer in admitted)
    labels = [peer["podSelector"]["matchLabels"] for peer in admitted]
    assert {found["app.kubernetes.io/component"] for found in labels} == peers


def test_a_confined_operator_has_roles_in_its_namespaces_only(render):
    objects = render(EVERY_OPTION)
    (cluster_role,) = of_kind(objects, "ClusterRole")

    resources = {resource for rule in cluster_role["rules"] for resource in rule["resources"]}
    assert resources == {"ingressclasses", "validatingwebhookconfigurations"}
    namespaces = {role["metadata"]["namespace"] for role in of_kind(objects, "Role")}
    assert namespaces == {"shop", "123", "gateway"}


def test_an_external_redis_replaces_the_bundled_one(render):
    objects = render({"redis": {"external": {"url": "rediss://cache.example.com"}}})

    assert not [found for found in objects if "redis" in found["metadata"]["name"]]
    assert proxy_environment(objects) == {
        "PHASEGATE_REDIS": {"value": "rediss://cache.example.com"}
    }


def test_an_external_password_comes_from_a_secret(render):
    external = {"url": "redis://cache", "passwordSecret": {"name": "cache"}}
    password = proxy_environment(render({"redis": {"external": external}}))[
        "PHASEGATE_REDIS_PASSWORD"
    ]

    assert password == {"valueFrom": {"secretKeyRef": {"name": "cache", "key": "password"}}}


@pytest.mark.parametrize(
    ("proxy", "workers"),
    [
        ({}, None),
        ({"workers": 3}, {"value": "3"}),
        (
            {"resources": {"limits": None}},
            {"valueFrom": {"resourceFieldRef": {"resource": "requests.cpu", "divisor": "1"}}},
        ),
        ({"resources": {"limits": None, "requests": None}}, {"value": "1"}),
        ({"resources": None}, {"value": "1"}),
    ],
)
def test_workers_never_follow_the_size_of_the_node(render, proxy, workers):
    assert proxy_environment(render({"proxy": proxy})).get("PHASEGATE_WORKERS") == workers


def test_host_ports_are_handed_over_one_node_at_a_time(render):
    proxy = {"kind": "DaemonSet", "hostPorts": {"http": 80}, "service": {"type": "ClusterIP"}}
    objects = render({"proxy": proxy})

    ports = proxy_container(objects, "DaemonSet")["ports"]
    assert {port["name"]: port["hostPort"] for port in ports if "hostPort" in port} == {"http": 80}
    strategy = find(objects, "DaemonSet", "phasegate-proxy")["spec"]["updateStrategy"]
    assert strategy["rollingUpdate"] == {"maxSurge": 0, "maxUnavailable": 1}
    assert "externalTrafficPolicy" not in find(objects, "Service", "phasegate-proxy")["spec"]


def test_the_autoscaler_owns_the_replica_count(render):
    objects = render({"proxy": {"autoscaling": {"enabled": True}}})

    target = find(objects, "HorizontalPodAutoscaler", "phasegate-proxy")["spec"]["scaleTargetRef"]
    assert "replicas" not in find(objects, target["kind"], target["name"])["spec"]


def test_the_longest_release_names_give_valid_distinct_names(render):
    values = {"redis": {"shards": 100, "replicasPerShard": 5}}
    first, second = (
        {found["metadata"]["name"] for found in of_kind(render(values, "a" * 52 + end), *WORKLOADS)}
        for end in "12"
    )

    assert first.isdisjoint(second)
    assert max(map(len, first)) <= 52


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        ({"proxy": {"replica": 3}}, "replica"),
        ({"redis": {"shards": 2}}, "shards"),
        ({"redis": {"external": {"url": "cache:6379"}}}, "url"),
        ({"proxy": {"trustedProxies": ["anyone"]}}, "trustedProxies"),
        ({"watchNamespaces": ["a"], "defaultCertificate": "b/tls"}, "defaultCertificate must be"),
        ({"watchNamespaces": ["a"], "nginxCompat": True}, "nginxConfigMap (ingress-nginx/"),
        ({"proxy": {"proxyProtocol": True}}, "needs proxy.trustedProxies"),
        ({"proxy": {"kind": "DaemonSet", "autoscaling": {"enabled": True}}}, "needs proxy.kind"),
    ],
)
def test_bad_values_are_refused_by_name(helm, values, cause):
    result = helm("template", CHART, values=values)

    assert result.returncode
    assert cause in result.stderr


@pytest.fixture
def release(tmp_path):
    """Runs the release script with real packaging, and records what it would push."""
    programs = {
        "docker": f'echo docker "$@" >>{tmp_path}/pushed',
        "helm": f'[ "$1" = push ] || exec {tool("helm")} "$@"\n'
        f'cp "$2" {tmp_path}/chart.tgz; echo helm "$3" >>{tmp_path}/pushed',
    }
    for name, body in programs.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{body}\n")
        (tmp_path / name).chmod(0o755)
    environment = {"PATH": f"{tmp_path}:{os.defpath}", "HOME": str(tmp_path)}
    return lambda registry: subprocess.run(
        [CHART.parent / "release.sh", registry], env=environment, capture_output=True, text=True
    )


def test_a_released_chart_names_the_released_image(release, render, tmp_path):
    assert release("registry.example.com/team/").returncode == 0

    objects = render(chart=tmp_path / "chart.tgz")
    image, chart = (tmp_path / "pushed").read_text().splitlines()
    assert proxy_container(objects)["image"].startswith("registry.example.com/team/phasegate:")
    assert f"--tag {proxy_container(objects)['image']} --push" in image
    assert chart == "helm oci://registry.example.com/team/charts"
    assert of_kind(objects, "CustomResourceDefinition")


@pytest.mark.parametrize("registry", ["", "team", "https://registry.example.com"])
def test_a_release_needs_a_registry_host(release, registry, tmp_path):
    assert "make release REGISTRY=" in release(registry).stderr
    assert not (tmp_path / "pushed").exists()


def test_compatibility_mode_reaches_the_operator(render):
    (operator,) = [
        found["spec"]["template"]["spec"]["containers"][0]
        for found in of_kind(render(EVERY_OPTION), "Deployment")
        if found["metadata"]["name"].endswith("-operator")
    ]

    expected = {"--nginx-compat", "--nginx-configmap=gateway/nginx", "--nginx-limit-scope=cluster"}
    assert expected <= set(operator["args"])

"""The chart's monitoring, with Debian's Prometheus and promtool."""

import itertools
import json
import re
import subprocess
from contextlib import ExitStack
from types import SimpleNamespace

import pytest
import urllib3
import yaml

from e2e.harness import manifests
from e2e.harness.backends import Echo
from e2e.harness.kube import Cluster, Operator
from e2e.harness.processes import Process, free_port, wait_until
from e2e.harness.redis import RedisServer
from e2e.harness.tools import REPOSITORY
from e2e.observability.tools import Scrape, chart, traffic

TARGET = {"namespace": "phasegate", "job": "phasegate-metrics"}
VARIABLES = {f"${name}": value for name, value in TARGET.items()}
VARIABLES |= {"$ingress": ".*", "$__rate_interval": "1m"}

# A minute a step. Each alert has the series that differ from these, and no other alert fires.
HEALTHY = {
    "workers": "2x40",
    "operator_leader": "1x40",
    "operator_proxies": "1x40",
    "operator_published_version": "2+1x40",
    "operator_acknowledged_version": "1+1x40",
    "operator_last_good_revisions": "0x40",
    "closed_locations": "0x40",
    'requests_total{ingress="a/b",status="200"': "0+6000x40",
    'requests_total{ingress="a/b",status="503"': "0+60x40",
    'limiter_store_up{node="a"': "1x40",
    'event_loop_lag_seconds_bucket{le="0.1"': "0+1200x40",
    'event_loop_lag_seconds_bucket{le="1.0"': "0+1200x40",
    'event_loop_lag_seconds_bucket{le="+Inf"': "0+1200x40",
    "refused_connections_total": "3x40",
    "worker_restarts_total": "3x40",
    "access_log_dropped_lines_total": "3x40",
    'certificate_expiry_timestamp_seconds{secret="a/b"': "2000000x40",
}
TROUBLES = {
    "": {},
    "PhasegateNotServing": {"workers": "0x40"},
    "PhasegateLocationsClosed": {"closed_locations": "1x40"},
    "PhasegateServerErrors": {'requests_total{ingress="a/b",status="503"': "0+600x40"},
    "PhasegateNoLeader": {"operator_leader": "0x40"},
    "PhasegateProxyCutOff": {"operator_proxies": "0x40"},
    "PhasegateConfigurationStuck": {"operator_acknowledged_version": "1x40"},
    "PhasegateEditNotApplied": {"operator_last_good_revisions": "1x40"},
    "PhasegateRedisDown": {'limiter_store_up{node="a"': "0x40"},
    "PhasegateOverloaded": {'event_loop_lag_seconds_bucket{le="0.1"': "0+600x40"},
    "PhasegateTurningClientsAway": {"shed_requests_total": "0+1x40"},
    "PhasegateWorkerRestarted": {"worker_restarts_total": "0x25 1x15"},
    "PhasegateLogLinesDropped": {"access_log_dropped_lines_total": "0+1x40"},
    "PhasegateCertificateExpiring": {'certificate_expiry_timestamp_seconds{secret="a/b"': "9x40"},
}


@pytest.fixture(scope="module")
def objects():
    switches = (f"monitoring.{name}=true" for name in ("serviceMonitor", "alerts", "dashboard"))
    return chart(*switches, "monitoring.labels.release=stack")


@pytest.fixture(scope="module")
def rules(objects, tmp_path_factory):
    path = tmp_path_factory.mktemp("rules") / "rules.yaml"
    path.write_text(yaml.safe_dump(objects["PrometheusRule", "phasegate-alerts"]["spec"]))
    return path


@pytest.fixture(scope="module")
def fleet(tmp_path_factory, root_authority):
    folder = tmp_path_factory.mktemp("fleet")
    limit = {"when": "request.under('/few')", "rateLimit": {"requests": 2, "per": "1h"}}
    with ExitStack() as stack:
        own = stack.enter_context
        cluster, redis = own(Cluster(folder / "cluster")), own(RedisServer())
        operator = own(Operator(folder, cluster.kubeconfig()))
        proxies = [own(operator.proxy(folder / name, f"--redis={redis.url}")) for name in "ab"]
        cluster.install_crds()
        cluster.apply(
            manifests.policy(access=[limit]),
            manifests.ingress(paths={"/": "web", "/dead": "none"}),
            manifests.service("web", own(Echo())),
            manifests.tls_secret("tls", root_authority.issue("secure.test")),
            manifests.ingress("secure", "secure.test", tls="tls"),
        )
        for proxy in proxies:
            wait_until(lambda proxy=proxy: proxy.wait_ready().request().status == 200)
        own(traffic(proxies, "/", "/few", "/dead"))
        wait_until(lambda: Scrape(proxies[0]).samples["refusals_total"])
        yield SimpleNamespace(cluster=cluster, processes=[operator, *proxies])


def promtool(*arguments, stdin=None):
    result = subprocess.run(["promtool", *arguments], input=stdin, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr


def test_the_service_monitor_finds_the_metrics_service(objects):
    monitor = objects["ServiceMonitor", "phasegate-metrics"]
    (service,) = [
        each
        for (kind, _), each in objects.items()
        if kind == "Service"
        and monitor["spec"]["selector"]["matchLabels"].items() <= each["metadata"]["labels"].items()
    ]
    assert service["metadata"]["name"] == TARGET["job"]
    assert [port["name"] for port in service["spec"]["ports"]] == ["admin"]
    assert monitor["spec"]["endpoints"] == [{"port": "admin"}]
    assert monitor["metadata"]["labels"]["release"] == "stack"


def test_an_alert_can_be_left_out():
    objects = chart("monitoring.alerts=true", "monitoring.disabledAlerts={PhasegateRedisDown}")
    (group,) = objects["PrometheusRule", "phasegate-alerts"]["spec"]["groups"]
    assert TROUBLES.keys() - {rule["alert"] for rule in group["rules"]} == {
        "",
        "PhasegateRedisDown",
    }


@pytest.mark.debian
def test_each_alert_fires_for_its_own_trouble_only(rules):
    def case(alert, differences):
        labels = ",".join(f'{name}="{value}"' for name, value in TARGET.items())
        series = [
            {"series": f"phasegate_{name}{',' if '{' in name else '{'}{labels}}}", "values": values}
            for name, values in (HEALTHY | differences).items()
        ]
        check = {
            "expr": 'count by (alertname) (ALERTS{alertstate="firing"})',
            "eval_time": "30m",
            "exp_samples": [{"labels": f'{{alertname="{alert}"}}', "value": 1}] if alert else [],
        }
        return {"interval": "1m", "input_series": series, "promql_expr_test": [check]}

    assert set(re.findall(r"alert: (\w+)", rules.read_text())) == TROUBLES.keys() - {""}
    cases = {"rule_files": [str(rules)], "tests": [case(*item) for item in TROUBLES.items()]}
    (path := rules.with_name("cases.yaml")).write_text(yaml.safe_dump(cases))
    promtool("check", "rules", rules)
    promtool("test", "rules", path)


@pytest.mark.debian
def test_promtool_accepts_the_metrics_and_the_manual_lists_them(fleet, rules):
    texts = [Scrape(process).text for process in fleet.processes]
    for text in texts:
        promtool("check", "metrics", stdin=text)
    served = set(re.findall(r"^# TYPE phasegate_(\w+)", "".join(texts), re.MULTILINE))
    page = (REPOSITORY / "docs/observability.md").read_text()
    assert served <= set(re.findall(r"`(\w+)", page))
    alerted = set(re.findall(r"phasegate_(\w+?)(?:_bucket)?\{", rules.read_text()))
    assert alerted - served <= {"script_load_failed"}  # it has a series for each script


@pytest.mark.debian
def test_every_dashboard_query_returns_data(fleet, objects, rules, own, tmp_path):
    targets = [
        {"targets": [f"127.0.0.1:{process.admin_port}"], "labels": TARGET | {"pod": f"pod-{n}"}}
        for n, process in enumerate(fleet.processes)
    ]
    configuration = {
        "global": {"scrape_interval": "500ms", "evaluation_interval": "1s"},
        "rule_files": [str(rules)],
        "scrape_configs": [{"job_name": TARGET["job"], "static_configs": targets}],
    }
    (tmp_path / "prometheus.yaml").write_text(yaml.safe_dump(configuration))
    address = f"127.0.0.1:{(port := free_port())}"
    options = "--config.file=prometheus.yaml", "--storage.tsdb.path=data"
    command = ["prometheus", *options, f"--web.listen-address={address}"]
    prometheus = own(Process(command, tmp_path / "prometheus.log", cwd=tmp_path))
    prometheus.wait_for_port(port)

    def api(path, **query):
        response = urllib3.request("GET", f"http://{address}/api/v1/{path}", fields=query)
        assert response.status in (200, 503), response.data
        return response.json()["data"] if response.status == 200 else {}

    def values(expression):
        expression = re.sub(r"\$\w+", lambda found: VARIABLES[found[0]], expression)
        return [series["value"][1] for series in api("query", query=expression).get("result", ())]

    prometheus.wait_until(lambda: values("up") == ["1"] * len(targets), "all targets")
    dashboard = json.loads(objects["ConfigMap", "phasegate-dashboard"]["data"]["phasegate.json"])
    queries = [t["expr"] for panel in dashboard["panels"] for t in panel.get("targets", ())]
    for variable in dashboard["templating"]["list"][1:]:
        series, label = re.fullmatch(r"label_values\((.*), (\w+)\)", variable["query"]).groups()
        queries.append(f"count by ({label}) ({series}) unless on ({label}) vector(0)")
    assert len(queries) > 25
    touches = itertools.count()

    def has_data(query):
        if "render" in query:  # only a change makes a render
            fleet.cluster.patch(
                "Ingress", "secure", "demo", metadata={"labels": {"n": str(next(touches))}}
            )
        return set(values(query)) - {"NaN"}

    for query in queries:
        prometheus.wait_until(lambda query=query: has_data(query), query, timeout=20)
    (group,) = api("rules")["groups"]
    assert not [rule["lastError"] for rule in group["rules"] if rule.get("lastError")]

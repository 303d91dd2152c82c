"""The examples in the manual do what it says."""

import json
import re
import shlex

import pytest
import yaml

from e2e.harness import manifests
from e2e.harness.tools import REPOSITORY
from e2e.observability.tools import chart, phasegate
from phasegate_core.explanation import Explanation
from phasegate_proxy.telemetry import log_formats
from phasegate_proxy.telemetry.access_log import Line

EXPLAIN, OBSERVABILITY = (
    (REPOSITORY / f"docs/{name}.md").read_text() for name in ("explain", "observability")
)


def blocks(page, language):
    found = re.findall(rf"^```{language}\n(.*?)^```", page, re.MULTILINE | re.DOTALL)
    assert found
    return found


@pytest.fixture
def shop(tmp_path, monkeypatch):
    (tmp_path / "shop.yaml").write_text(blocks(EXPLAIN, "yaml")[0])
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("block", blocks(EXPLAIN, "console"), ids=lambda block: block.split()[3])
def test_explain_prints_what_is_shown(shop, block):
    command, _, shown = block.partition("\n")
    assert phasegate(*shlex.split(command)[2:]).stdout == shown


def test_the_policy_tests_pass(shop):
    for command in blocks(EXPLAIN, "sh")[0].splitlines():
        assert phasegate(*shlex.split(command)[1:]).exit_code == 0, command


def test_every_field_and_variable_is_described():
    assert set(Explanation.__struct_encode_fields__) <= set(re.findall(r"`(\w+)`", EXPLAIN))
    assert set(Line.__struct_fields__) <= set(re.findall(r"`(\w+)`", OBSERVABILITY))
    assert Line(**json.loads(blocks(OBSERVABILITY, "json")[0])).status == 200
    variables = set(re.findall(r"`\$(\w+)`", OBSERVABILITY))
    assert {name for name in variables if "NAME" not in name} == log_formats._READERS.keys()


def test_the_helm_command_gives_the_alerts_that_are_listed():
    objects = chart(*re.findall(r"--set (\S+)", OBSERVABILITY))
    assert {"ServiceMonitor", "ConfigMap"} <= {kind for kind, _ in objects}
    (group,) = objects["PrometheusRule", "phasegate-alerts"]["spec"]["groups"]
    listed = {
        f"Phasegate{name}": severity
        for severity, names in re.findall(r"^\| (critical|warning) \|(.*)", OBSERVABILITY, re.M)
        for name in re.findall(r"\w+", names)
    }
    assert listed == {rule["alert"]: rule["labels"]["severity"] for rule in group["rules"]}


def test_the_log_and_trace_steps(run_gateway, echo):
    log, trace = map(yaml.safe_load, blocks(OBSERVABILITY, "yaml"))
    gateway = run_gateway(
        manifests.ingress(paths={"/": "web", "/dead": "none"}),
        manifests.service("web", echo),
        manifests.policy(**log, **trace),
        arguments=[f"--otlp-endpoint=http://{echo.address}", "--trace-percent=0"],
    )
    chosen = f"00-{'1' * 32}-{'1' * 16}-01"
    for path in ["/healthz", "/"] * 20:
        seen = gateway.request(path, headers={"traceparent": chosen}).echoed
        assert "1" * 32 not in seen.header("traceparent")
    gateway.request("/dead", headers={"X-Tenant": "acme"})
    assert gateway.logged("/dead")["fields"] == {"tenant": "acme"}
    paths = [line["path"] for line in gateway.access_log()]
    assert "/healthz" not in paths
    assert paths.count("/") < 8

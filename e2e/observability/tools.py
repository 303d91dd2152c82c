"""What these tests share."""

import json
from collections import defaultdict

from prometheus_client.parser import text_string_to_metric_families
from typer.testing import CliRunner

from phasegate_cli.main import app


def phasegate(*arguments, env=None):
    return CliRunner().invoke(app, list(map(str, arguments)), env=env, catch_exceptions=False)


def phasegate_json(*arguments, env=None):
    result = phasegate(*arguments, "-o", "json", env=env)
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout)


class Scrape:
    """A process's metrics, as the reference parser reads them."""

    def __init__(self, process):
        self.text = process.admin("/metrics").body.decode()
        self.samples = defaultdict(list)
        for family in text_string_to_metric_families(self.text):
            for sample in family.samples:
                self.samples[sample.name.removeprefix("phasegate_")].append(sample)

    def sum(self, name, **labels):
        return sum(s.value for s in self.samples[name] if labels.items() <= s.labels.items())

    def by(self, name, label):
        return {s.labels[label]: s.value for s in self.samples[name]}

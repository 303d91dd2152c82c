"""What these tests share."""

import json
import os
import subprocess
import threading
from collections import defaultdict
from contextlib import contextmanager
from itertools import product

import yaml
from prometheus_client.parser import text_string_to_metric_families
from typer.testing import CliRunner

from e2e.harness.manifests import HOST
from e2e.harness.tools import REPOSITORY, tool
from phasegate_cli.main import app


def phasegate(*arguments, env=None):
    return CliRunner().invoke(app, list(map(str, arguments)), env=env, catch_exceptions=False)


def phasegate_json(*arguments, env=None):
    result = phasegate(*arguments, "-o", "json", env=env)
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout)


def chart(*settings):
    """The chart's objects by kind and name, for the release `phasegate` in its usual namespace."""
    command = [tool("helm"), "template", "phasegate", REPOSITORY / "charts/phasegate"]
    command += ["--namespace=phasegate", *(f"--set={setting}" for setting in settings)]
    text = subprocess.run(command, env={"KUBECONFIG": os.devnull}, capture_output=True, text=True)
    assert text.returncode == 0, text.stderr
    objects = filter(None, yaml.load_all(text.stdout, yaml.CSafeLoader))
    return {(each["kind"], each["metadata"]["name"]): each for each in objects}


@contextmanager
def traffic(proxies, *paths, host=HOST):
    done = threading.Event()

    def send():
        while not done.wait(0.02):
            for proxy, path in product(proxies, paths):
                proxy.request(path, host, headers={"X-Key": "hunter"})

    sender = threading.Thread(target=send)
    sender.start()
    try:
        yield
    finally:
        done.set()
        sender.join()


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

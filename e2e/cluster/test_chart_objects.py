"""A real API server takes what the chart renders, options that no pod test uses included."""

import json
import subprocess

from e2e.harness.tools import tool
from e2e.test_chart import CHART, EVERY_OPTION


def test_every_option_gives_valid_objects(cluster, tmp_path):
    rendered = subprocess.run(
        [tool("helm"), "template", "--skip-tests", CHART, "--namespace=gateway", "--values=-"],
        input=json.dumps(EVERY_OPTION),
        env={"HOME": str(tmp_path), "KUBECONFIG": str(cluster.kubeconfig())},
        capture_output=True,
        text=True,
        check=True,
    )

    result = cluster.apply(rendered.stdout, flags=["--dry-run=server", "--validate=strict"])

    assert "horizontalpodautoscaler" in result.stdout

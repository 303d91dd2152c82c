"""Loading modules is nearly all of a command's time, so each loads only what it uses."""

import os
import subprocess
import sys

import pytest

from e2e.harness import manifests
from e2e.harness.processes import free_port

SERVERS = {"aiohttp", "kopf", "kubernetes", "opentelemetry", "prometheus_client", "uvloop"}
UNUSED = SERVERS | {"cryptography", "jwt", "rich", "watchfiles"}
PROXY = {"asyncio", "lmdb", "phasegate_proxy"}
PRODUCT = PROXY | {"msgspec", "phasegate_core", "phasegate_operator", "yaml"}
INGRESS = manifests.to_yaml(
    manifests.ingress(), manifests.policy(access=[{"rateLimit": {"requests": 1, "per": "1m"}}])
)


@pytest.mark.parametrize(
    ("command", "says", "unused"),
    [
        ("--help", "Usage:", UNUSED | PRODUCT),
        ("run --help", "Usage:", UNUSED | PRODUCT),
        ("check -", "0 errors", UNUSED | PROXY),
        ("render -", "rateLimit", UNUSED | PROXY),
        ("migrate -f -", "Ingresses: 1", UNUSED | PROXY),
        (f"explain {manifests.HOST} -f -", "rateLimit", UNUSED),
        ("status --admin 127.0.0.1:{port}", "no token", UNUSED | PROXY | {"phasegate_operator"}),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_what_is_not_loaded(command, says, unused):
    words = command.format(port=free_port()).split()
    result = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "phasegate_cli", *words],
        input=INGRESS,
        env=os.environ | {"KUBECONFIG": os.devnull, "PHASEGATE_ADMIN_TOKEN": ""},
        capture_output=True,
        text=True,
    )
    loaded = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "typer" in loaded and loaded & unused == set()
    assert says in result.stdout or says in result.stderr.splitlines()[-1]

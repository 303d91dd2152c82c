import os
import sys

from e2e.harness import manifests
from e2e.harness.processes import PHASEGATE, wait_until
from e2e.harness.wire import head
from e2e.observability.tools import Scrape
from phasegate_proxy.telemetry.outlet import MAX_QUEUED_BYTES

ANSWERING = [manifests.ingress(), manifests.policy(content={"respond": {"body": "ok"}})]
LONG_PATH = "/" + "x" * 16_000
INTO_PIPE = """
import os, sys
pipe = os.open(sys.argv[1], os.O_WRONLY)
os.dup2(pipe, 1), os.dup2(pipe, 2)
os.execv(sys.argv[2], sys.argv[2:])
"""


def test_a_stalled_reader_costs_counted_lines_and_no_traffic(run_gateway, own, backend, tmp_path):
    os.mkfifo(path := tmp_path / "pipe")
    pipe = own(open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb", buffering=0))  # noqa: SIM115
    backend.close()
    gateway = run_gateway(
        ANSWERING,
        manifests.ingress("dead", "dead.test"),
        manifests.service("web", backend),
        arguments=["--access-log", "-"],
        program=[sys.executable, "-c", INTO_PIPE, path, *PHASEGATE],
    )
    count = MAX_QUEUED_BYTES // len(LONG_PATH) + 300
    with gateway.connect() as wire:
        for _ in range(count):
            wire.send(head(f"GET {LONG_PATH} HTTP/1.1", f"Host: {manifests.HOST}"))
            assert wire.read_message().status == 200
    # These make a worker warn on standard error, which has stalled too.
    assert [gateway.request("/", "dead.test").status for _ in range(5)] == [502] * 5
    assert gateway.request().status == 200
    dropped = Scrape(gateway).sum("access_log_dropped_lines_total")
    assert dropped > 0

    output = bytearray()

    def has_all_the_rest():
        while piece := pipe.read(2**20):
            output.extend(piece)
        return output.count(b'{"time"') == count + 6 - dropped

    wait_until(has_all_the_rest)


def test_the_log_follows_rotation_in_the_chosen_format(run_gateway, tmp_path):
    log = tmp_path / "access.log"
    gateway = run_gateway(ANSWERING, arguments=["--access-log", log, "--access-log-format=nginx"])
    gateway.request("/before")
    wait_until(lambda: '"GET /before HTTP/1.1" 200 2' in log.read_text())
    old = log.rename(tmp_path / "access.log.1")
    gateway.request("/last")
    gateway.process.stop()
    assert "/last" in log.read_text()
    assert "/last" not in old.read_text()

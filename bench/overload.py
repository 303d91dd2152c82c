"""Offers one worker twice its capacity on a plain route: `python -m bench.overload`."""

import os
import resource
import statistics
import subprocess
import tempfile
import time
from collections import defaultdict
from contextlib import ExitStack
from pathlib import Path
from types import SimpleNamespace

from bench.peers import nginx
from bench.rig import Rig, installed, pinned
from bench.workloads import HOST, TARGET, WORKLOADS
from e2e.harness import manifests
from e2e.harness.gateway import Gateway
from e2e.harness.processes import free_port

SECONDS, SETTLING_SECONDS = 20, 10
# An HTTP/1.1 client waits for its answer, so only a number of connections can be offered.
CLIENTS = {
    "HTTP/2": (800, "--max-concurrent-streams=128"),
    "HTTP/1.1": (14_000, "--h1"),
}

Latencies = dict[int, list[float]]
"""In seconds, by status."""


def load(gateway: Gateway, seconds: int, skipped: int, *options: str) -> tuple[Latencies, bool]:
    """The answers after the first `skipped` seconds, and whether the proxy stayed live."""
    log = gateway.folder / "latencies"
    log.unlink(missing_ok=True)
    command = [
        installed("h2load"),
        *(f"--duration={seconds}", f"--log-file={log}", f"--header=:authority: {HOST}", *options),
        gateway.url + TARGET,
    ]
    start, probes = time.time(), set()
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as h2load:
        while h2load.poll() is None:
            probes.add(gateway.admin("/healthz").status)
            time.sleep(0.2)
    latencies = defaultdict(list)
    for row in log.read_text().splitlines():
        sent, status, micros = map(int, row.split())
        if (sent + micros) / 1e6 >= start + skipped:
            latencies[status].append(micros / 1e6)
    return latencies, probes == {200}


def overload(gateway: Gateway, clients: int, protocol: str) -> list[str]:
    usual = ("--clients=64", "--h1") if protocol == "--h1" else ("--clients=16", "-m4")
    capacity = len(load(gateway, 4, 1, *usual)[0][200]) / 3
    options = (f"--clients={clients}", f"--rps={2 * capacity / clients}", protocol)
    latencies, was_live = load(gateway, SECONDS, SETTLING_SECONDS, *options)
    time.sleep(2)
    afterwards, _ = load(gateway, 1, 0, *usual)
    answers = (
        f"{status}: {len(times) / (SECONDS - SETTLING_SECONDS):,.0f} "
        f"in {statistics.median(times):.2f} s, at worst {max(times):.1f}"
        for status, times in sorted(latencies.items())
    )
    return [f"{capacity:,.0f}", "; ".join(answers), str(was_live), str(set(afterwards) == {200})]


def main() -> None:
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    *other_cores, proxy_core = sorted(os.sched_getaffinity(0))
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        stack.enter_context(pinned(*other_cores))
        rig = Rig.prepare(WORKLOADS["plain"], folder, free_port(), free_port())
        stack.enter_context(nginx.start_backend(rig, folder)).wait_for_port(rig.backend_port)
        backend = SimpleNamespace(host="127.0.0.1", port=rig.backend_port)
        objects = manifests.ingress(host=HOST), manifests.service("web", backend)
        with pinned(proxy_core):
            gateway = Gateway(folder / "proxy", objects, arguments=["--access-log", os.devnull])
        stack.enter_context(gateway).wait_ready()
        print("| Clients | Capacity | Answers a second | Live | Recovered |\n|---|---|---|---|---|")
        for name, (clients, protocol) in CLIENTS.items():
            cells = f"{clients:,}, {name}", *overload(gateway, clients, protocol)
            print("|", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()

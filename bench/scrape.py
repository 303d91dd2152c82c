"""What a scrape costs at scale, with every Ingress busy: `python -m bench.scrape [INGRESSES]`."""

import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from e2e.harness import manifests
from e2e.harness.gateway import Gateway
from e2e.harness.tools import tool
from e2e.harness.wire import Wire

ROUNDS = 5


def touch(wire: Wire, hosts: list[str]) -> None:
    for host in hosts:
        wire.request("/", host)


def latency(wire: Wire, host: str) -> float:
    time.sleep(0.001)
    started = time.perf_counter()
    wire.request("/", host)
    return time.perf_counter() - started


def cpu_seconds(pid: int) -> float:
    return int(Path(f"/proc/{pid}/schedstat").read_text().split()[0]) / 1e9


def main(count: int) -> None:
    hosts = [f"app{number}.example.com" for number in range(count)]
    objects = [manifests.ingress(host.partition(".")[0], host) for host in hosts]
    answer = manifests.platform_policy(
        when="request.host.startsWith('app')", content={"respond": {}}
    )
    latencies: dict[str, list[float]] = {"Between scrapes": [], "During a scrape": []}
    spent = []
    with (
        tempfile.TemporaryDirectory() as folder,
        Gateway(Path(folder), objects, manifests.service("web"), answer) as gateway,
        gateway.wait_ready().connect() as wire,
    ):
        page = Path(folder, "metrics")
        scrape = [tool("curl"), "-sfo", page, f"http://127.0.0.1:{gateway.admin_port}/metrics"]
        for _ in range(ROUNDS):
            touch(wire, hosts)
            latencies["Between scrapes"] += (latency(wire, hosts[0]) for _ in range(500))
            before = cpu_seconds(gateway.process.pid)
            with subprocess.Popen(scrape) as curl:
                while curl.poll() is None:
                    latencies["During a scrape"].append(latency(wire, hosts[0]))
            spent.append(cpu_seconds(gateway.process.pid) - before)
        size = page.stat().st_size
    print(f"{count:,} Ingresses: {size / 2**20:.0f} MiB a scrape,", end=" ")
    print(f"{statistics.median(spent):.2f} s of the supervisor's CPU.\n")
    print("| Requests | Median | p99 | Longest |\n|---|---|---|---|")
    for name, values in latencies.items():
        figures = statistics.median(values), statistics.quantiles(values, n=100)[-1], max(values)
        print(f"| {name} |", *(f"{figure * 1000:.1f} ms |" for figure in figures))


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 10_000)

"""The operator at scale, on a real API server: `python -m bench.control_plane`.

With half of the Ingresses loaded, it times edits. With all of them, it times a cold start.
"""

import argparse
import contextlib
import functools
import os
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from e2e.harness import credentials
from e2e.harness.backends import Echo
from e2e.harness.gateway import Proxy
from e2e.harness.kube import Cluster, Operator
from e2e.harness.manifests import (
    HOST,
    Manifest,
    ingress,
    platform_policy,
    policy,
    secret,
    service,
    tls_secret,
)
from e2e.harness.processes import descendants, memory_mib, wait_until

NAMESPACES = [f"team-{number}" for number in range(50)]
COLOURS = ("green", "blue")
POLICIES = (("policy", "app", "demo"), ("platform policy", "platform", "phasegate"))
PATIENCE = 900


def population(numbers: range, backend: Echo) -> Iterator[Manifest]:
    """Each Ingress has a host, Service and EndpointSlice; one in ten a certificate and policy."""
    root = credentials.authority()
    for number in numbers:
        name, namespace = f"app-{number}", NAMESPACES[number % len(NAMESPACES)]
        host, tls = f"{name}.example.com", None if number % 10 else name
        front, endpoints = service(name, backend, namespace=namespace)
        front["spec"]["clusterIP"] = "None"
        yield ingress(name, host, {"/": name}, tls=tls, namespace=namespace)
        yield from (front, endpoints)
        if tls:
            yield tls_secret(tls, root.issue(host), namespace=namespace)
            limit = {"rateLimit": {"requests": 100, "per": "1m"}}
            yield policy(name, name, namespace=namespace, access=[limit])


def show(what: str, value: float, unit: str = "") -> None:
    print(f"  {what:<44}{value:8.1f} {unit}", flush=True)


def cpu_seconds(*pids: int) -> float:
    fields = (Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split() for pid in pids)
    return sum(int(each[11]) + int(each[12]) for each in fields) / os.sysconf("SC_CLK_TCK")


def family(proxy: Proxy) -> list[int]:
    return [proxy.process.pid, *descendants(proxy.process.pid)]


@contextlib.contextmanager
def cold_start(cluster: Cluster, folder: Path) -> Iterator[tuple[Operator, Proxy]]:
    started = time.perf_counter()
    with Operator(folder, cluster.kubeconfig()) as operator, operator.proxy(folder) as proxy:
        for name, part in (("operator", operator), ("proxy", proxy)):
            part.process.wait_until(lambda p=part: p.admin("/readyz").status == 200, name, PATIENCE)
            show(f"{name} ready after", time.perf_counter() - started, "s")
        show("operator's CPU until then", cpu_seconds(operator.process.pid), "s")
        show("proxy's CPU until then", cpu_seconds(*family(proxy)), "s")
        yield operator, proxy
        show("operator's peak memory", memory_mib(operator.process.pid, "VmHWM"), "MiB")
        show("supervisor's peak memory", memory_mib(proxy.process.pid, "VmHWM"), "MiB")
        worker = max(memory_mib(pid, "VmHWM") for pid in family(proxy)[1:])
        show("worker's peak memory", worker, "MiB")


def time_edits(
    operator: Operator,
    proxy: Proxy,
    what: str,
    header: str,
    edit: Callable[[str], None],
    count: int,
) -> None:
    """From the start of each write to the first answer that shows it in `header`."""
    times, failed = [], 0
    before = cpu_seconds(operator.process.pid)
    with proxy.connect() as wire:
        for number in range(count):
            colour = COLOURS[number % 2]
            started = time.perf_counter()
            edit(colour)
            while (response := wire.request("/", HOST)).header(header) != colour:
                failed += response.status != 200
                time.sleep(0.001)
            times.append((time.perf_counter() - started) * 1000)
            time.sleep(0.05)
    show(f"{what} edit to answer, median", statistics.median(times), "ms")
    p99 = statistics.quantiles(times, n=100, method="inclusive")[-1]
    show(f"{what} edit to answer, p99", p99, "ms")
    show(f"{what} edit to answer, longest", max(times), "ms")
    spent = cpu_seconds(operator.process.pid) - before
    show(f"operator's CPU for a {what} edit", spent * 1000 / count, "ms")
    show("failed requests", failed)


def add_unrelated_secrets(cluster: Cluster, operator: Operator, mebibytes: int) -> None:
    before, references = memory_mib(operator.process.pid), operator.metric("references")
    for number in range(mebibytes):
        cluster.create(secret(f"bulk-{number}", {"data": os.urandom(2**20 - 100)}))
    cluster.apply(ingress(tls="last"))
    wait_until(lambda: operator.metric("references") > references)
    growth = memory_mib(operator.process.pid) - before
    show(f"{mebibytes} MiB of unrelated Secrets add", growth, "MiB")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ingresses", type=int, default=10_000)
    parser.add_argument("--edits", type=int, default=200, help="of each kind")
    parser.add_argument("--unrelated-mib", type=int, default=0, help="of Secrets, added last")
    options = parser.parse_args()
    with contextlib.ExitStack() as stack:
        own = stack.enter_context
        folder = Path(own(tempfile.TemporaryDirectory()))
        cluster, blue, green = own(Cluster(folder)), own(Echo("blue")), own(Echo("green"))
        cluster.install_crds()
        cluster.apply(
            ingress(paths={"/": "blue"}),
            policy(),
            platform_policy(),
            service("blue", blue),
            service("green", green),
        )
        for namespace in NAMESPACES:
            cluster.create_namespace(namespace)

        def grow(numbers: range) -> None:
            print(f"{numbers.stop} Ingresses, {numbers.stop // 10} certificates and policies")
            with ThreadPoolExecutor(4) as threads:
                list(threads.map(cluster.create, population(numbers, blue)))

        def edit_route(colour: str) -> None:
            cluster.patch("Ingress", "app", "demo", spec=ingress(paths={"/": colour})["spec"])

        def edit_policy(name: str, namespace: str, colour: str) -> None:
            spec = {"response": [{"headers": {"set": {f"X-{name}": colour}}}]}
            cluster.patch("GatewayPolicy", name, namespace, spec=spec)

        def statuses_are_written() -> bool:
            policies = cluster.get("GatewayPolicy", namespace="")["items"]
            time.sleep(1)
            return all("status" in each for each in policies)

        half = options.ingresses // 2
        grow(range(half))
        with cold_start(cluster, folder / "half") as fleet:
            wait_until(statuses_are_written, timeout=PATIENCE)
            time_edits(*fleet, "route", "X-Backend", edit_route, options.edits)
            for what, name, namespace in POLICIES:
                edit = functools.partial(edit_policy, name, namespace)
                time_edits(*fleet, what, f"X-{name}", edit, options.edits)
        grow(range(half, options.ingresses))
        with cold_start(cluster, folder / "all") as (operator, _):
            if options.unrelated_mib:
                add_unrelated_secrets(cluster, operator, options.unrelated_mib)


if __name__ == "__main__":
    main()

"""The operator at scale, on a real API server: `python -m bench.control_plane`."""

import argparse
import contextlib
import os
import statistics
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from e2e.harness import credentials
from e2e.harness.backends import Echo
from e2e.harness.gateway import Proxy
from e2e.harness.kube import Cluster, Operator
from e2e.harness.manifests import HOST, Manifest, ingress, secret, service, tls_secret
from e2e.harness.processes import memory_mib, wait_until

NAMESPACES = [f"team-{number}" for number in range(50)]


def population(ingresses: int, certificates: int, backend: Echo) -> Iterator[Manifest]:
    """Each Ingress has a host, a Service and an EndpointSlice of its own."""
    root = credentials.authority()
    for number in range(ingresses):
        name, namespace = f"app-{number}", NAMESPACES[number % len(NAMESPACES)]
        host, tls = f"{name}.example.com", name if number < certificates else None
        front, endpoints = service(name, backend, namespace=namespace)
        front["spec"]["clusterIP"] = "None"
        yield from (
            ingress(name, host, {"/": name}, tls=tls, namespace=namespace),
            front,
            endpoints,
        )
        if tls:
            yield tls_secret(tls, root.issue(host), namespace=namespace)


def time_edits(cluster: Cluster, proxy: Proxy, edits: int) -> list[float]:
    """From the start of each write to the first answer from the new backend, in milliseconds."""
    times = []
    with proxy.connect() as wire:
        for number in range(edits):
            backend = ("green", "blue")[number % 2]
            started = time.perf_counter()
            cluster.patch("Ingress", "app", "demo", spec=ingress(paths={"/": backend})["spec"])
            while wire.request("/", HOST).header("X-Backend") != backend:
                time.sleep(0.001)
            times.append((time.perf_counter() - started) * 1000)
            time.sleep(0.05)
    return times


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ingresses", type=int, default=10_000)
    parser.add_argument("--certificates", type=int, default=1_000)
    parser.add_argument("--edits", type=int, default=100)
    parser.add_argument("--unrelated-mib", type=int, default=0, help="of Secrets, added last")
    options = parser.parse_args()
    with contextlib.ExitStack() as stack:
        own = stack.enter_context
        folder = Path(own(tempfile.TemporaryDirectory()))
        cluster, blue, green = own(Cluster(folder)), own(Echo("blue")), own(Echo("green"))
        cluster.install_crds()
        cluster.apply(ingress(paths={"/": "blue"}), service("blue", blue), service("green", green))
        for namespace in NAMESPACES:
            cluster.create_namespace(namespace)
        with ThreadPoolExecutor(4) as threads:
            objects = population(options.ingresses, options.certificates, blue)
            list(threads.map(cluster.create, objects))

        started = time.perf_counter()
        operator = own(Operator(folder, cluster.kubeconfig()))
        proxy = own(operator.proxy(folder / "proxy"))
        operator.wait_ready()
        print(f"operator ready after  {time.perf_counter() - started:6.1f} s")
        proxy.wait_ready()
        print(f"proxy ready after     {time.perf_counter() - started:6.1f} s")

        times = time_edits(cluster, proxy, options.edits)
        print(f"edit to answer, p50   {statistics.median(times):6.1f} ms")
        print(f"edit to answer, max   {max(times):6.1f} ms")
        print(f"operator's peak RSS   {memory_mib(operator.process.pid, 'VmHWM'):6.0f} MiB")

        if options.unrelated_mib:
            before = memory_mib(operator.process.pid)
            for number in range(options.unrelated_mib):
                cluster.create(secret(f"bulk-{number}", {"data": os.urandom(2**20 - 100)}))
            cluster.apply(ingress(tls="last"), secret("last", {}))
            wait_until(lambda: operator.metric("references") > options.certificates)
            growth = memory_mib(operator.process.pid) - before
            print(f"unrelated Secrets add {growth:6.1f} MiB")


if __name__ == "__main__":
    main()

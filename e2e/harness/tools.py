"""Real servers and clients for the tests, fetched once from conda-forge into `.tools/`.

`python -m e2e.harness.tools [NAME...]` fetches them ahead of time and prints their paths.
"""

import asyncio
import fcntl
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import rattler

REPOSITORY = Path(__file__).resolve().parents[2]
TOOLS = REPOSITORY / ".tools"

# Each package gets its own prefix, so that one pin never constrains another.
TEST_PACKAGES = {
    "redis-server=8.8.0": ("redis-server", "redis-cli"),
    "valkey-server=9.1.0": ("valkey-server",),
    "etcd=3.4.16": ("etcd",),
    "kubernetes-server=1.34.3": ("kube-apiserver", "kube-controller-manager", "kube-scheduler"),
    "kubernetes-client=1.34.3": ("kubectl",),
    "kubernetes-helm=4.2.0": ("helm",),
    "curl=8.23.0": ("curl",),
    "openssl=3.6.5": ("openssl",),
    "oauth2-proxy=7.15.1": ("oauth2-proxy",),
}
# Needed only by the benchmarks and the tests with real pods.
OTHER_PACKAGES = {
    "kubernetes-node=1.34.3": ("kubelet", "kube-proxy"),
    "coredns=1.8.4": ("coredns",),
    "traefik=3.7.1": ("traefik",),
}
PACKAGE_OF = {
    program: package
    for package, programs in (TEST_PACKAGES | OTHER_PACKAGES).items()
    for program in programs
}


def tool(program: str) -> Path:
    """The path of a pinned program."""
    return prefix(PACKAGE_OF[program]) / "bin" / program


def prefix(package: str) -> Path:
    """Where `NAME=VERSION` is installed. Concurrent callers wait for a single download."""
    folder = TOOLS / package.replace("=", "-")
    complete = folder / ".complete"
    if not complete.exists():
        TOOLS.mkdir(exist_ok=True)
        with (TOOLS / ".lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not complete.exists():
                shutil.rmtree(folder, ignore_errors=True)
                # In a thread, because the caller may be inside a running event loop.
                with ThreadPoolExecutor(1) as thread:
                    thread.submit(asyncio.run, _install(package, folder)).result()
                complete.touch()
    return folder


async def _install(package: str, folder: Path) -> None:
    print(f"Fetching {package} from conda-forge", file=sys.stderr)
    cache = TOOLS / "cache"
    records = await rattler.solve(
        ["conda-forge"],
        [package],
        gateway=rattler.Gateway(cache_dir=cache / "index"),
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    await rattler.install(records, folder, cache_dir=cache / "packages", show_progress=False)


if __name__ == "__main__":
    for name in sys.argv[1:] or [programs[0] for programs in TEST_PACKAGES.values()]:
        print(tool(name))

"""The memory and file descriptors of the processes that live through the run."""

import os
import statistics
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress

from bench.soak.system import System
from bench.soak.verdicts import Finding
from e2e.harness.processes import memory_mib

_MIB_OF_SLACK, _FILES_OF_SLACK = 8, 64  # connection pools grow and shrink with every stall


class Resources:
    def __init__(self, system: System) -> None:
        self._system = system
        self._workers = system.proxies[0].worker_pids()
        self._samples: defaultdict[tuple[str, int], list[tuple[float, int]]] = defaultdict(list)

    def _processes(self) -> list[tuple[str, int]]:
        proxy, operator = self._system.proxies[0], self._system.operator
        return [
            ("operator", operator.process.pid),
            ("supervisor", proxy.process.pid),
            *(("worker", pid) for pid in self._workers),
        ]

    def sample(self) -> None:
        for name, pid in self._processes():
            with suppress(OSError, StopIteration):  # it is being killed
                self._samples[name, pid].append(
                    (memory_mib(pid), len(os.listdir(f"/proc/{pid}/fd")))
                )

    def findings(self, pooled: int) -> Iterator[Finding]:
        """Compares the second quarter of each life with the last. The first is for warming up.

        `pooled` is how many connections a worker may still be keeping from a stall.
        """
        survivors = self._system.proxies[0].worker_pids()
        yield Finding(survivors == self._workers, "no worker was lost from the proxy left alone")
        for name, pid in self._processes():
            samples = self._samples[name, pid]
            quarter = max(1, len(samples) // 4)
            (mib, files), (late_mib, late_files) = (
                map(statistics.median, zip(*part, strict=True))
                for part in (samples[quarter : 2 * quarter], samples[-quarter:])
            )
            slack = _FILES_OF_SLACK + (pooled if name == "worker" else 0)
            yield Finding(
                late_mib <= mib + _MIB_OF_SLACK and late_files <= files + slack,
                f"{name}: {mib:.0f} to {late_mib:.0f} MiB, {files:.0f} to {late_files:.0f} files",
            )

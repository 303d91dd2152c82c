"""What all proxies share during one workload: the backend, Redis, keys and the two cores."""

import contextlib
import os
import shutil
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from bench.workloads import HOST, Workload, identities
from e2e.harness.credentials import Certificate, authority
from e2e.harness.processes import Process, descendants


@dataclass(frozen=True)
class Rig:
    workload: Workload
    folder: Path
    backend_port: int
    redis_port: int
    certificate: Certificate

    @classmethod
    def prepare(cls, workload: Workload, folder: Path, backend_port: int, redis_port: int) -> "Rig":
        rig = cls(workload, folder, backend_port, redis_port, authority().issue(HOST))
        rig.certificate_and_key.write_bytes(rig.certificate.pem + rig.certificate.key_pem)
        rig.token_key.write_bytes(identities(workload.users).public_pem)
        return rig

    @property
    def certificate_and_key(self) -> Path:
        return self.folder / "tls.pem"

    @property
    def token_key(self) -> Path:
        return self.folder / "token-key.pem"


def installed(program: str) -> str | None:
    """The path of a program from the system's packages."""
    return shutil.which(program) or shutil.which(program, path="/usr/sbin")


@contextlib.contextmanager
def pinned(*cores: int) -> Iterator[None]:
    """Processes started inside this block stay on these cores."""
    before = os.sched_getaffinity(0)
    os.sched_setaffinity(0, cores)
    try:
        yield
    finally:
        os.sched_setaffinity(0, before)


def cpu_seconds(process: Process) -> float:
    """User and system time of a process, its threads and its descendants."""
    ticks = 0
    for pid in (process.pid, *descendants(process.pid)):
        fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
        ticks += sum(map(int, fields[11:15]))
    return ticks / os.sysconf("SC_CLK_TCK")

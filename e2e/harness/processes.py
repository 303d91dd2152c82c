"""Ports, child processes and waiting."""

import contextlib
import fcntl
import functools
import os
import random
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple, Self, TypeVar

T = TypeVar("T")

PHASEGATE = (sys.executable, "-m", "phasegate_cli")

# Below the range that the kernel gives to outgoing connections, even after Redis Cluster adds
# 10,000 for its bus.
_PORTS = range(10_300, 20_000)
_untried_ports = iter(random.SystemRandom().sample(_PORTS, len(_PORTS)))

started: list["Process"] = []
"""The processes whose output a failing test should show."""


class Machine(NamedTuple):
    """Where a process runs. Only the soak has others than `LOOPBACK`."""

    address: str
    launcher: tuple[str, ...] = ()
    """Put before a command, it runs the command there."""


LOOPBACK = Machine("127.0.0.1")


@functools.cache
def _port_locks() -> int:
    path = Path(tempfile.gettempdir(), f"phasegate-test-ports-{os.getuid()}")
    return os.open(path, os.O_CREAT | os.O_RDWR | os.O_NOFOLLOW, 0o600)


def free_port() -> int:
    """A port that no other test process is given for as long as this one lives."""
    for port in _untried_ports:
        with contextlib.suppress(OSError), socket.socket() as probe:
            fcntl.lockf(_port_locks(), fcntl.LOCK_EX | fcntl.LOCK_NB, 1, port)
            probe.bind(("127.0.0.1", port))
            return port
    raise RuntimeError("every test port is taken")


def wait_until(check: Callable[[], T], what: str = "", timeout: float = 30) -> T:
    """Poll until `check` returns something true. An `OSError` counts as "not yet"."""
    deadline = time.monotonic() + timeout
    pause = 0.005
    while True:
        outcome: object
        try:
            if outcome := check():
                return outcome
        except OSError as error:
            outcome = error
        if time.monotonic() > deadline:
            raise AssertionError(f"waited {timeout} s for {what or check}; last saw {outcome!r}")
        time.sleep(pause)
        pause = min(pause * 1.5, 0.1)


def is_listening(port: int, host: str = "127.0.0.1") -> bool:
    try:
        socket.create_connection((host, port), timeout=1).close()
    except OSError:
        return False
    return True


def wait_for_port(port: int, host: str = "127.0.0.1") -> None:
    wait_until(lambda: is_listening(port, host), f"a listener on {host}:{port}")


def children_by_parent() -> defaultdict[int, list[int]]:
    """The ids of all living processes. Linux only."""
    children = defaultdict(list)
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with contextlib.suppress(OSError):
            state, parent = stat.read_text().rpartition(")")[2].split()[:2]
            if state != "Z":
                children[int(parent)].append(int(stat.parent.name))
    return children


def descendants(pid: int) -> Iterator[int]:
    for child in children_by_parent()[pid]:
        yield child
        yield from descendants(child)


def memory_mib(pid: int, field: str = "VmRSS") -> float:
    """Resident memory, or with `VmHWM` its peak. Linux only."""
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(field)) / 1024


class Process:
    """A child in a process group of its own, with its output in a file."""

    def __init__(
        self,
        command: Sequence[object],
        log: Path,
        *,
        env: Mapping[str, str] | None = None,
        cwd: Path | None = None,
    ) -> None:
        self.log = log
        self._command = [str(part) for part in command]
        inherited = {k: v for k, v in os.environ.items() if not k.startswith("PHASEGATE_")}
        log.parent.mkdir(parents=True, exist_ok=True)
        with log.open("ab") as output:
            self._child = subprocess.Popen(
                self._command,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=subprocess.STDOUT,
                env={**inherited, **(env or {})},
                cwd=cwd,
                start_new_session=True,
            )
        self.pid = self._child.pid
        self._stopped = False
        started.append(self)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    @property
    def running(self) -> bool:
        return self._child.poll() is None

    def output(self) -> str:
        return self.log.read_text(errors="replace")

    def wait_until(self, check: Callable[[], T], what: str = "", timeout: float = 60) -> T:
        """Like `wait_until`, but fails at once if the process has ended."""

        def check_while_running() -> T:
            if not self.running:
                status = self._child.returncode
                raise AssertionError(f"{self._command} ended with {status}:\n{self.output()}")
            return check()

        return wait_until(check_while_running, what or repr(check), timeout)

    def wait_for_port(self, port: int, host: str = "127.0.0.1") -> None:
        self.wait_until(lambda: is_listening(port, host), f"a listener on {host}:{port}")

    def signal(self, number: int) -> None:
        self._child.send_signal(number)

    def wait(self, timeout: float = 30) -> int:
        return self._child.wait(timeout)

    def stop(self, grace: float = 5) -> int:
        """Ask the process to end, then kill whatever is left of its group."""
        self._child.terminate()
        self._child.send_signal(signal.SIGCONT)
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._child.wait(grace)
        return self.kill()

    def kill(self) -> int:
        # Only once: afterwards the id may belong to someone else.
        if not self._stopped:
            self._stopped = True
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(self.pid, signal.SIGKILL)
        return self._child.wait()

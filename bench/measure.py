"""Runs one workload against several proxies, in interleaved rounds."""

import contextlib
import os
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from bench.load import Load, WrongResponses
from bench.peers import Peer, nginx
from bench.rig import Rig, cpu_seconds, pinned
from bench.workloads import Workload
from e2e.harness.processes import Process, free_port
from e2e.harness.tools import tool


@dataclass(frozen=True)
class Round:
    """CPU times are in microseconds for each request."""

    proxy_cpu: float
    redis_cpu: float
    requests_per_second: float

    @property
    def cpu(self) -> float:
        return self.proxy_cpu + self.redis_cpu


@dataclass
class Result:
    peer: Peer
    rounds: list[Round] = field(default_factory=list)
    latency: tuple[float, float] | None = None
    failure: str = ""


@dataclass(frozen=True)
class _Contestant:
    result: Result
    process: Process
    load: Load

    def warm_up(self, workload: Workload) -> None:
        token = self.load.token
        self.process.wait_until(
            lambda: self.load.probe(token).status == workload.status, "a right answer", 180
        )
        if workload.gateway and self.result.peer.checks_tokens:
            forged = token[:-8] + token[-16:-8]
            if (status := self.load.probe(forged).status) != 401:
                raise WrongResponses(f"a forged token got {status}")
        # This fills pools and caches, and in a flood spends each user's allowance.
        self.load.send(1)

    def play_round(self, redis: Process | None, seconds: int) -> None:
        def spent() -> tuple[float, float]:
            return cpu_seconds(self.process), cpu_seconds(redis) if redis else 0

        before = spent()
        requests = self.load.send_checked(seconds)
        proxy_cpu, redis_cpu = (
            (b - a) / requests * 1e6 for a, b in zip(before, spent(), strict=True)
        )
        self.result.rounds.append(Round(proxy_cpu, redis_cpu, requests / seconds))


def measure(
    workload: Workload, peers: Sequence[Peer], rounds: int, seconds: int, rate: int
) -> list[Result]:
    """Each proxy has the last core to itself. The load, the backend and Redis share the others."""
    *other_cores, proxy_core = sorted(os.sched_getaffinity(0))
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="phasegate-bench-")))
        rig = Rig.prepare(workload, folder, free_port(), free_port())
        stack.enter_context(pinned(*other_cores))

        def subfolder(name: str) -> Path:
            (folder / name).mkdir()
            return folder / name

        backend = stack.enter_context(nginx.start_backend(rig, subfolder("backend")))
        backend.wait_for_port(rig.backend_port)
        redis = stack.enter_context(_start_redis(rig)) if workload.gateway else None
        if redis:
            redis.wait_for_port(rig.redis_port)

        contestants = []
        for peer in peers:
            port = free_port()
            with pinned(proxy_core):
                process = stack.enter_context(peer.start(rig, subfolder(peer.name), port))
            contestants.append(_Contestant(Result(peer), process, Load(rig, port)))
            with _noting_failure(contestants[-1]):
                contestants[-1].warm_up(workload)

        for number in range(rounds):
            first = number % len(contestants)
            for contestant in contestants[first:] + contestants[:first]:
                if not contestant.result.failure:
                    with _noting_failure(contestant):
                        contestant.play_round(redis, seconds)

        for contestant in contestants:
            if workload.latency and rate and not contestant.result.failure:
                with _noting_failure(contestant):
                    contestant.result.latency = contestant.load.latency(rate, seconds)
        return [contestant.result for contestant in contestants]


@contextlib.contextmanager
def _noting_failure(contestant: _Contestant) -> Iterator[None]:
    try:
        yield
    except (WrongResponses, AssertionError) as error:
        log = contestant.process.output()[-2000:]
        contestant.result.failure = str(error) if log in str(error) else f"{error}\n{log}"


def _start_redis(rig: Rig) -> Process:
    command = [tool("redis-server"), "--bind", "127.0.0.1", "--port", rig.redis_port, "--save", ""]
    return Process(command, rig.folder / "redis.log", cwd=rig.folder)

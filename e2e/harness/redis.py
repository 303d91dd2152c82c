"""Real Redis servers: one alone, or a cluster.

with RedisCluster(replicas=1, password="secret") as redis:
    start_proxy("--redis", redis.url)
    redis.owner_of(key).kill()
"""

import signal
import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, Self
from urllib.parse import quote

import redis
from redis.backoff import NoBackoff
from redis.crc import REDIS_CLUSTER_HASH_SLOTS as SLOTS
from redis.crc import key_slot
from redis.retry import Retry

from e2e.harness.processes import LOOPBACK, Machine, Process, free_port, wait_until
from e2e.harness.tools import tool

# Exactly what docs/rate-limiting.md tells users to grant.
ACL = "~phasegate:* +eval +evalsha +get +set +del +time +ping +select +asking +cluster|slots"


class RedisNode:
    """One server process. It keeps no data across a restart."""

    def __init__(
        self, machine: Machine, command: list[object], folder: Path, client: dict[str, Any]
    ) -> None:
        folder.mkdir()
        self.machine = machine
        self._command = [*machine.launcher, *command, "--bind", machine.address, "--dir", folder]
        self._log = folder / "log"
        self._client_options = client
        self._process: Process | None = None
        self.move()

    def move(self) -> None:
        """Take new ports at the next start."""
        self.port, self.bus_port = free_port(), free_port()
        self._client = redis.Redis(
            self.machine.address,
            self.port,
            protocol=2,
            socket_timeout=10,
            retry=Retry(NoBackoff(), 0),
            **self._client_options,
        )
        self._client.response_callbacks.clear()

    def start(self) -> None:
        secure = "ssl" in self._client_options
        ports = ["--port", "0", "--tls-port"] if secure else ["--port"]
        command = [*self._command, *ports, self.port, "--cluster-port", self.bus_port]
        self._process = Process(command, self._log)
        self._process.wait_until(lambda: self.command("PING"), "Redis to start")

    def kill(self) -> None:
        if self._process:
            self._process.kill()
            self._process = None
        self._client.connection_pool.disconnect()

    def pause(self) -> None:
        assert self._process
        self._process.signal(signal.SIGSTOP)

    def resume(self) -> None:
        assert self._process
        self._process.signal(signal.SIGCONT)

    @property
    def pid(self) -> int | None:
        return self._process.pid if self._process else None

    def command(self, *words: Any) -> Any:
        """The raw reply to a command, sent with full rights."""
        try:
            return self._client.execute_command(*words)
        except redis.RedisError as error:
            raise OSError(f"{words[0]}: {error}") from error  # "not yet", to `wait_until`

    def info(self, *command: str) -> dict[str, str]:
        lines = self.command(*command).decode().splitlines()
        return dict(line.split(":", 1) for line in lines if ":" in line)

    @property
    def is_primary(self) -> bool:
        return bool(self.command("ROLE")[0] == b"master")


class RedisServer:
    """A single server. With `user`, the URL names an account that has only the rights in `ACL`."""

    def __init__(
        self,
        *,
        program: str = "redis-server",
        password: str | None = None,
        user: str | None = None,
        tls: bool = False,
        next_machine: Callable[[], Machine] = lambda: LOOPBACK,
    ) -> None:
        self._temporary = tempfile.TemporaryDirectory(prefix="redis-")
        self._folder = Path(self._temporary.name)
        self._program, self._password, self._user = program, password, user
        self._next_machine = next_machine
        self._options = ["--save", ""]
        self._client: dict[str, Any] = {"password": password}
        self.certificate = self._folder / "tls.crt" if tls else None
        if password:
            self._options += ["--requirepass", password, "--masterauth", password]
        if user:
            self._options += ["--user", user, "on", f">{password}", *ACL.split()]
        if tls:
            self._use_tls()
        self.nodes: list[RedisNode] = []

    def _use_tls(self) -> None:
        certificate, key = str(self.certificate), str(self._folder / "tls.key")
        request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=localhost"
        names = ["-addext", "subjectAltName=DNS:localhost"]
        subprocess.run(
            [tool("openssl"), *request.split(), *names, "-out", certificate, "-keyout", key],
            check=True,
            capture_output=True,
        )
        self._options += [
            *("--tls-cert-file", certificate, "--tls-key-file", key),
            *("--tls-ca-cert-file", certificate, "--tls-auth-clients", "no"),
            *("--tls-cluster", "yes", "--tls-replication", "yes"),
        ]
        self._client |= {"ssl": True, "ssl_ca_certs": certificate, "ssl_check_hostname": False}

    def _add_node(self, *options: str) -> None:
        folder = self._folder / str(len(self.nodes))
        command = [tool(self._program), *self._options, *options]
        self.nodes.append(RedisNode(self._next_machine(), command, folder, self._client))
        self.nodes[-1].start()

    def _create(self) -> None:
        self._add_node()

    def __enter__(self) -> Self:
        try:
            self._create()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()
        self._temporary.cleanup()

    @property
    def url(self) -> str:
        login = f"{self._user or ''}:{quote(self._password, safe='')}@" if self._password else ""
        port = self.nodes[0].port
        if self.certificate:
            return f"rediss://{login}localhost:{port}?ssl_ca_certs={self.certificate}"
        return f"redis://{login}{self.nodes[0].machine.address}:{port}"

    @property
    def running(self) -> list[RedisNode]:
        return [node for node in self.nodes if node.pid]

    @property
    def primaries(self) -> list[RedisNode]:
        return [node for node in self.running if node.is_primary]

    def stop(self) -> None:
        for node in self.nodes:
            node.kill()

    def start(self) -> None:
        """Start every node that is not running, and wait until all keys are served."""
        for node in self.nodes:
            if not node.pid:
                node.start()

    def owner_of(self, key: bytes) -> RedisNode:
        return self.nodes[0]

    def keys(self, pattern: str = "*") -> dict[bytes, int]:
        """Each key, with its time to live in milliseconds (-1 for none)."""
        return {
            key: node.command("PTTL", key)
            for node in self.primaries
            for key in node.command("KEYS", pattern)
        }

    def flush(self) -> None:
        for node in self.primaries:
            node.command("FLUSHALL")

    def scripts_run(self) -> int:
        return sum(
            int(counts.split(",")[0].removeprefix("calls="))
            for node in self.running
            for name, counts in node.info("INFO", "commandstats").items()
            if name in ("cmdstat_eval", "cmdstat_evalsha")
        )


class RedisCluster(RedisServer):
    """`shards` primaries, each with `replicas` replicas."""

    def __init__(
        self, *, shards: int = 3, replicas: int = 0, node_timeout: float = 2.0, **server: Any
    ) -> None:
        super().__init__(**server)
        self._shards, self._replicas, self._node_timeout = shards, replicas, node_timeout

    def _create(self) -> None:
        for _ in range(self._shards * (1 + self._replicas)):
            self._add_node(
                *("--cluster-enabled", "yes", "--cluster-require-full-coverage", "no"),
                *("--cluster-node-timeout", str(round(self._node_timeout * 1000))),
                *("--cluster-replica-validity-factor", "0", "--repl-diskless-sync-delay", "0"),
            )
        for index, node in enumerate(self.nodes):
            node.command("CLUSTER", "SET-CONFIG-EPOCH", index + 1)
            if index < self._shards:
                first, end = (SLOTS * edge // self._shards for edge in (index, index + 1))
                node.command("CLUSTER", "ADDSLOTSRANGE", first, end - 1)
        self._introduce()
        for index, node in enumerate(self.nodes[self._shards :]):
            primary = self.nodes[index % self._shards].command("CLUSTER", "MYID")
            wait_until(
                lambda node=node, primary=primary: node.command("CLUSTER", "REPLICATE", primary),
                "a replica to know its primary",
            )
        self.wait_until_whole()

    def _introduce(self) -> None:
        for index, node in enumerate(self.nodes):
            for other in self.nodes[:index]:
                node.command("CLUSTER", "MEET", other.machine.address, other.port, other.bus_port)

    def start(self) -> None:
        super().start()
        self._introduce()
        self.wait_until_whole()

    def wait_until_whole(self) -> None:
        """Wait until all nodes serve, agree on who does what, and replicas have caught up."""

        def view(node: RedisNode) -> list[tuple[int, int, int, list[int]]]:
            return sorted(
                (first, last, primary[1], sorted(replica[1] for replica in replicas))
                for first, last, primary, *replicas in node.command("CLUSTER", "SLOTS")
            )

        def is_whole(node: RedisNode) -> bool:
            state = node.info("CLUSTER", "INFO")
            members = node.command("CLUSTER", "NODES")
            return (
                (state["cluster_state"], state["cluster_slots_ok"]) == ("ok", str(SLOTS))
                and members.count(b"slave") == self._shards * self._replicas
                and node.info("INFO", "replication").get("master_link_status", "up") == "up"
                and view(node) == view(self.nodes[0])
            )

        wait_until(lambda: all(map(is_whole, self.nodes)), "the cluster to be whole")

    def owner_of(self, key: bytes) -> RedisNode:
        slot = key_slot(key)
        ranges = self.running[0].command("CLUSTER", "SLOTS")
        port = next(primary[1] for first, last, primary, *_ in ranges if first <= slot <= last)
        return next(node for node in self.nodes if node.port == port)

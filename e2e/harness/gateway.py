"""A Phasegate proxy as a child process, and a client for it."""

import json
import ssl
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from e2e.harness import manifests
from e2e.harness.component import Component
from e2e.harness.credentials import trusting_context
from e2e.harness.manifests import HOST, Manifests
from e2e.harness.processes import (
    LOOPBACK,
    PHASEGATE,
    Machine,
    Process,
    children_by_parent,
    free_port,
    wait_until,
)
from e2e.harness.wire import Message, Wire

_REVISION_HOST = "revision.harness.test"


class Proxy(Component):
    """Starts `phasegate ARGUMENTS...` on free ports."""

    def __init__(
        self,
        folder: Path,
        *arguments: object,
        workers: int = 1,
        env: Mapping[str, str] | None = None,
        program: Sequence[object] = PHASEGATE,
        machine: Machine = LOOPBACK,
    ) -> None:
        super().__init__(machine)
        self.folder, self.workers = folder, workers
        self.http_port, self.https_port = free_port(), free_port()
        self.url = f"http://{machine.address}:{self.http_port}"
        self._access_log = folder / "access.log"
        defaults = {
            "--http": f"{machine.address}:{self.http_port}",
            "--https": f"{machine.address}:{self.https_port}",
            "--admin": f"{machine.address}:{self.admin_port}",
            "--workers": workers,
            "--access-log": self._access_log,
            "--drain-delay": "0s",
        }
        options = [f"{name}={value}" for name, value in defaults.items() if name not in arguments]
        command = [*machine.launcher, *program, *arguments, *options]
        self.process = Process(command, folder / "phasegate.log", env=env, cwd=folder)

    def worker_pids(self) -> list[int]:
        """Workers are the children of the supervisor's fork server."""
        children = children_by_parent()
        return [pid for child in children[self.process.pid] for pid in children[child]]

    def connect(self) -> Wire:
        return Wire(self.dial(self.http_port))

    def connect_tls(
        self, name: str | None = HOST, context: ssl.SSLContext | None = None, **options: Any
    ) -> Wire:
        """Without a `context`, any certificate is accepted."""
        context = context or trusting_context()
        return Wire(
            context.wrap_socket(self.dial(self.https_port), server_hostname=name, **options)
        )

    def request(self, target: str = "/", host: str = HOST, **options: Any) -> Message:
        """One request on a new connection. Takes `method`, `headers` and `body`."""
        with self.connect() as wire:
            return wire.request(target, host, **options)

    def access_log(self) -> list[dict[str, Any]]:
        *lines, _unfinished = self._access_log.read_text().split("\n")
        return [json.loads(line) for line in lines if _REVISION_HOST not in line]

    def logged(self, text: str) -> dict[str, Any]:
        """The latest access log entry that holds `text`, once there is one."""
        return wait_until(
            lambda: [entry for entry in self.access_log() if text in json.dumps(entry)],
            f"{text} in the access log",
        )[-1]


class Gateway(Proxy):
    """`phasegate run` on one file of manifests."""

    def __init__(
        self, folder: Path, *objects: Manifests, arguments: Sequence[object] = (), **options: Any
    ) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self.file = folder / "manifests" / "all.yaml"
        self.file.parent.mkdir(exist_ok=True)
        self._revision = 0
        self.write(*objects)
        super().__init__(folder, "run", self.file, *arguments, **options)

    def write(self, *objects: Manifests) -> None:
        """Replace all manifests, without waiting."""
        self._revision += 1
        marker = [
            manifests.ingress("app", _REVISION_HOST, namespace="harness"),
            manifests.service("web", namespace="harness"),
            manifests.policy(
                namespace="harness", content={"respond": {"body": str(self._revision)}}
            ),
        ]
        draft = self.file.parent.with_name("draft")
        draft.write_text(manifests.to_yaml(objects, marker))
        draft.replace(self.file)

    def apply(self, *objects: Manifests) -> None:
        """Replace all manifests, and wait until a marker written with them is being served."""
        self.write(*objects)
        # New connections land on workers at random, so ask often enough to meet them all.
        probes = 1 if self.workers == 1 else 16 * self.workers
        self.process.wait_until(
            lambda: all(
                self.request("/", _REVISION_HOST).body == b"%d" % self._revision
                for _ in range(probes)
            ),
            "the new manifests to take effect",
        )

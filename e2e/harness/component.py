"""What the proxy and the operator have in common as child processes."""

import socket
from typing import Self

from e2e.harness.processes import Machine, Process, free_port
from e2e.harness.wire import PATIENCE, Message, Wire


class Component:
    process: Process

    def __init__(self, machine: Machine) -> None:
        self.machine = machine
        self.admin_port = free_port()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.process.stop()

    def dial(self, port: int) -> socket.socket:
        return socket.create_connection((self.machine.address, port), PATIENCE)

    def admin(self, path: str) -> Message:
        with Wire(self.dial(self.admin_port)) as wire:
            return wire.request(path, "localhost")

    def wait_ready(self) -> Self:
        self.process.wait_until(lambda: self.admin("/readyz").status == 200, "readiness")
        return self

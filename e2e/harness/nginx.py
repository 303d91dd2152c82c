"""Debian's nginx, for the tests that compare Phasegate with it."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

from e2e.harness.processes import Process


@contextlib.contextmanager
def running_nginx(folder: Path, configuration: str, port: int) -> Iterator[Process]:
    """`configuration` must listen on `port`. Its relative paths start at `folder`."""
    (folder / "nginx.conf").write_text(configuration)
    command = ["/usr/sbin/nginx", "-p", folder, "-c", "nginx.conf", "-e", "error.log"]
    with Process(command, folder / "output") as process:
        process.wait_for_port(port)
        yield process

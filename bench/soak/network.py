"""A network namespace of the soak's own, in which ports can be cut off."""

import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager

_OUTER = "SOAK_OUTER_NETWORK"


def _current() -> str:
    return os.readlink("/proc/self/ns/net")


def _is_isolated() -> bool:
    return os.environ.get(_OUTER, _current()) != _current()


def isolate() -> None:
    """Start this program again in a namespace that has nothing but loopback."""
    if not _is_isolated():
        command = ["unshare", "--map-root-user", "--net", *sys.orig_argv]
        os.execvpe(command[0], command, {**os.environ, _OUTER: _current()})
    _configure("ip", "link", "set", "lo", "up")


@contextmanager
def partition(*ports: int) -> Iterator[None]:
    """Silently drop every packet to or from these ports."""
    rule = ["INPUT", "-p", "tcp", "-m", "multiport", "--ports", ",".join(map(str, ports))]
    _configure("iptables", "--append", *rule, "-j", "DROP")
    try:
        yield
    finally:
        _configure("iptables", "--delete", *rule, "-j", "DROP")


def _configure(*command: str) -> None:
    assert _is_isolated(), "this must never change the machine's own network"
    subprocess.run(command, check=True, env={"PATH": f"{os.environ['PATH']}:/usr/sbin:/sbin"})

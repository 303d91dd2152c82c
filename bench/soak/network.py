"""A network of the soak's own: a namespace for each machine, and a bridge that joins them.

The bridge is in the soak's own namespace, which has no link to the outside.
"""

import ipaddress
import os
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager

from e2e.harness.processes import Machine

_OUTER = "SOAK_OUTER_NETWORK"
_SUBNET = ipaddress.ip_network("192.0.2.0/24")
HOME = Machine(str(_SUBNET[1]))
"""Where the soak itself runs, with its clients, the backend and the API server."""


def _current() -> str:
    return os.readlink("/proc/self/ns/net")


def _is_isolated() -> bool:
    return os.environ.get(_OUTER, _current()) != _current()


def isolate() -> None:
    """Start this program again in a namespace that has nothing but loopback and the bridge."""
    if not _is_isolated():
        command = ["unshare", "--map-root-user", "--net", *sys.orig_argv]
        os.execvpe(command[0], command, {**os.environ, _OUTER: _current()})
    # Without a fixed MAC address, a bridge takes another as links join it.
    _configure(HOME, "ip link add hub address 02:00:00:00:00:01 type bridge")
    _bring_up(HOME, "hub")


class Network(ExitStack):
    def __init__(self) -> None:
        super().__init__()
        self._addresses = (str(each) for each in _SUBNET.hosts() if str(each) != HOME.address)

    def add_machine(self) -> Machine:
        # `cat` keeps the namespace until its input closes, and its echo shows that there is one.
        command, pipe = ["unshare", "--net", "cat"], subprocess.PIPE
        keeper = self.enter_context(subprocess.Popen(command, stdin=pipe, stdout=pipe, bufsize=0))
        keeper.stdin.write(b".")
        assert keeper.stdout.read(1), "cannot make a network namespace"
        machine = Machine(next(self._addresses), ("nsenter", f"--net=/proc/{keeper.pid}/ns/net"))
        peer = f"peer name eth0 netns {keeper.pid}"
        _configure(HOME, f"ip link add veth{keeper.pid} up master hub type veth {peer}")
        _bring_up(machine, "eth0")
        return machine


@contextmanager
def partition(machine: Machine, others: Sequence[Machine]) -> Iterator[None]:
    """Silently drop every packet between `machine` and the `others`."""
    with ExitStack() as cuts:
        for receiver, senders in [(machine, others), *((other, [machine]) for other in others)]:
            rule = f"INPUT --source {','.join(each.address for each in senders)} --jump DROP"
            _configure(receiver, f"iptables --wait --append {rule}")
            cuts.callback(_configure, receiver, f"iptables --wait --delete {rule}")
        yield


def _bring_up(machine: Machine, link: str) -> None:
    _configure(machine, f"ip address add {machine.address}/{_SUBNET.prefixlen} dev {link}")
    for each in ("lo", link):
        _configure(machine, f"ip link set {each} up")


def _configure(machine: Machine, command: str) -> None:
    assert _is_isolated(), "this must never change the real network"
    path = f"{os.environ['PATH']}:/usr/sbin:/sbin"
    subprocess.run([*machine.launcher, *command.split()], check=True, env={"PATH": path})

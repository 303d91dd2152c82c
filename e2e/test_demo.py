import contextlib
import os
import re
import signal
import socket
import subprocess
from pathlib import Path

from e2e.harness.demo import Demo
from e2e.harness.processes import PHASEGATE, descendants, free_port, wait_until
from e2e.harness.tools import REPOSITORY
from e2e.harness.wire import Wire
from e2e.observability.tools import phasegate


def test_the_tour_is_true_and_the_policy_can_be_edited(own, tmp_path):
    port = free_port()
    demo = own(Demo(tmp_path, f"--http=127.0.0.1:{port}"))
    demo.check_promises()
    rewritten = demo.follow_tour()[2][1]
    assert '"target": "/v2/orders?platform=ios&client=ios"' in rewritten
    assert '"X-User": "alice"' in rewritten

    policy = Path(re.search(r"Edit (\S+)", demo.output())[1])
    with policy.open("a") as file:
        file.write("  response:\n    - headers: {set: {X-Edited: 'yes'}}\n")
    wire = own(Wire(socket.create_connection(("127.0.0.1", port))))
    wait_until(lambda: wire.request("/v1/x", "localhost").header("X-Edited"), "the edit")
    assert demo.output().count("Try these") == 1

    policy.write_text(policy.read_text().replace("X-Edited: 'yes'", "X Edited: 'yes'"))
    admin = re.search(r"health and metrics on http://(\S+)", demo.output())[1]
    wait_until(lambda: "X Edited" in phasegate("status", "--admin", admin).stdout, "the problem")


def test_busy_ports_are_avoided_and_ctrl_c_leaves_nothing_behind(own, tmp_path):
    for port in (8080, 9090):
        with contextlib.suppress(OSError):  # then something else keeps it busy
            own(socket.create_server(("127.0.0.1", port)))
    demo = own(Demo(tmp_path))
    demo.check_promises()
    folder = Path(re.search(r"Edit (\S+)", demo.output())[1]).parent
    children = list(descendants(demo.pid))

    os.killpg(demo.pid, signal.SIGINT)  # a terminal signals the whole group

    assert demo.wait() == 0
    assert "Traceback" not in demo.output()
    assert not folder.exists()
    wait_until(lambda: not any(map(is_alive, children)), "the workers to end")


def is_alive(pid):
    with contextlib.suppress(OSError):
        return "zombie" not in Path(f"/proc/{pid}/status").read_text()
    return False


def test_a_chosen_port_that_is_busy_is_named(backend, own, tmp_path):
    demo = own(Demo(tmp_path, f"--http={backend.address}"))
    assert demo.wait() == 1
    assert f"error: cannot listen on {backend.address}" in demo.output()
    assert "Traceback" not in demo.output()


def test_the_quickstart_is_valid_as_it_stands():
    subprocess.run([*PHASEGATE, "check", REPOSITORY / "examples/quickstart"], check=True)

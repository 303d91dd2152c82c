"""A container's first process gets no signal for which it has no handler."""

import os
import signal
import subprocess
import sys

import pytest

from e2e.harness.processes import descendants


@pytest.mark.parametrize("command", ["operator", "proxy"])
def test_sigterm_ends_it_while_it_is_still_importing(command):
    as_pid_1 = ["unshare", "--user", "--pid", "--fork", "--kill-child"]
    # It names each module as it loads it, and waits when the pipe is full.
    program = [sys.executable, "-v", "-m", "phasegate_cli", command, "--help"]
    with subprocess.Popen([*as_pid_1, *program], stderr=subprocess.PIPE) as parent:
        assert any(b"typer" in line for line in parent.stderr)
        os.kill(next(descendants(parent.pid)), signal.SIGTERM)
        parent.communicate()

    assert parent.returncode == 128 + signal.SIGTERM

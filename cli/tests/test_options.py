import contextlib
import os
import socket
import subprocess

import pytest
import typer

from e2e.harness.processes import PHASEGATE
from e2e.harness.tools import REPOSITORY
from phasegate_cli.options.values import service_addresses
from phasegate_cli.views.terminal import fail


def test_backend_options():
    options = ["web=127.0.0.1:1", "web=localhost:2", "shop/api=[::1]:3"]
    expected = {"web": (("127.0.0.1", 1), ("localhost", 2)), "shop/api": (("::1", 3),)}
    assert service_addresses(options) == expected
    for bad in ("web", "web=host", "web=http://host:1", "web=host:65536", "a/b/c=host:1"):
        with pytest.raises(ValueError, match="SERVICE=HOST:PORT"):
            service_addresses([bad])


def test_a_busy_port_that_is_asked_for_is_an_error_even_if_it_is_the_default():
    with contextlib.ExitStack() as stack:
        with contextlib.suppress(OSError):  # then something else keeps it busy
            stack.enter_context(socket.create_server(("127.0.0.1", 8443)))
        ports = ["--http=off", "--admin=off", "--https=127.0.0.1:8443"]
        result = subprocess.run(
            [*PHASEGATE, "run", REPOSITORY / "examples/quickstart", *ports],
            env=os.environ | {"KUBECONFIG": os.devnull},
            capture_output=True,
            text=True,
            timeout=60,
        )
    assert result.returncode == 1 and "cannot listen on 127.0.0.1:8443" in result.stderr


def test_an_error_carries_no_escape_code(capsys):
    with pytest.raises(typer.Exit):
        fail("one\x1b[2J\ntwo")
    assert capsys.readouterr().err == "error: one\\x1b[2J\ntwo\n"

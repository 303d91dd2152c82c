"""Phasegate works when installed away from the checkout, with only what it declares."""

import subprocess
import sys

import pytest

from e2e.harness import manifests
from e2e.harness.demo import Demo
from e2e.harness.processes import free_port
from e2e.harness.tools import REPOSITORY

pytestmark = pytest.mark.timeout(600)

UV = (sys.executable, "-m", "uv", "--quiet")
IMPORT_EVERYTHING = """
import importlib, pkgutil, phasegate_operator, phasegate_proxy
for package in phasegate_operator, phasegate_proxy:
    for module in pkgutil.walk_packages(package.__path__, package.__name__ + "."):
        importlib.import_module(module.name)
"""


def run(*command, cwd=None):
    subprocess.run(list(map(str, command)), cwd=cwd, check=True)


def build(kind, folder):
    run(sys.executable, "-m", "hatchling", "build", "-t", kind, "-d", folder, cwd=REPOSITORY)
    (file,) = folder.iterdir()
    return file


def wheel(folder):
    return build("wheel", folder)


def git_url(folder):
    """A repository of the source distribution, so that uncommitted work is tested too."""
    run("tar", "-xzf", build("sdist", folder), "--strip-components=1", cwd=folder)
    git = ("git", "-C", folder, "-c", "user.name=test", "-c", "user.email=test@example.com")
    run(*git, "init", "--quiet")
    run(*git, "add", "--all")
    run(*git, "commit", "--quiet", "--no-gpg-sign", "--message=test")
    return f"git+{folder.as_uri()}"


@pytest.mark.parametrize("source", [wheel, git_url])
def test_demo_and_run_work_once_installed(source, own, run_gateway, echo, tmp_path):
    venv = tmp_path / "venv"
    run(*UV, "venv", "--python", sys.executable, venv, cwd=tmp_path)
    pins = REPOSITORY / "requirements/runtime.txt"
    package = source(tmp_path / "source")
    run(*UV, "pip", "install", "--python", venv, "--constraint", pins, package, cwd=tmp_path)
    program = [venv / "bin/phasegate"]

    own(Demo(tmp_path, f"--http=127.0.0.1:{free_port()}", program=program)).check_promises()

    gateway = run_gateway(
        manifests.ingress(), arguments=["--backend", f"web={echo.address}"], program=program
    )
    assert gateway.request("/x?y=1").echoed.target == "/x?y=1"
    run(venv / "bin/python", "-c", IMPORT_EVERYTHING, cwd=tmp_path)

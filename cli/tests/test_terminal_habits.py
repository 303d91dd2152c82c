import os
import subprocess
import sys
from pathlib import Path

from in_process import phasegate

from e2e.harness.tools import REPOSITORY, tool

SCRIPTS = Path(sys.executable).parent


def output_of(*command, **variables):
    path = f"{SCRIPTS}{os.pathsep}{os.environ['PATH']}"
    environment = os.environ | {"PATH": path, "KUBECONFIG": os.devnull} | variables
    return subprocess.run(command, env=environment, capture_output=True, text=True).stdout


def test_a_shell_completes():
    asked = {
        "_PHASEGATE_COMPLETE": "complete_bash",
        "COMP_WORDS": "phasegate ex",
        "COMP_CWORD": "1",
    }
    assert output_of("phasegate", **asked) == "explain\n"


def test_kubectl_runs_it_and_completes_it():
    kubectl, example = tool("kubectl"), REPOSITORY / "examples/quickstart"
    assert "401 Unauthorized" in output_of(kubectl, "phasegate", "explain", "a/v1", "-f", example)
    assert output_of(kubectl, "__complete", "phasegate", "top", "--int").split()[0] == "--interval"
    assert "status" in output_of(kubectl, "__complete", "phasegate", "").split()


def test_no_color_holds_for_every_command():
    command = ["check", REPOSITORY / "examples/gateway.yaml"]
    assert "\x1b" in phasegate(*command, color=True, env={"NO_COLOR": ""}).stdout
    assert "\x1b" not in phasegate(*command, color=True, env={"NO_COLOR": "1"}).stdout

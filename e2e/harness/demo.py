"""`phasegate demo` as a child process, and the requests that it suggests."""

import re
import shlex
import subprocess
from collections.abc import Sequence
from pathlib import Path

from e2e.harness.processes import PHASEGATE, Process
from e2e.harness.tools import tool


class Demo(Process):
    def __init__(
        self, folder: Path, *arguments: str, program: Sequence[object] = PHASEGATE
    ) -> None:
        super().__init__([*program, "demo", *arguments], folder / "demo.log", cwd=folder)

    def wait_for_tour(self) -> str:
        self.wait_until(lambda: "Ctrl-C" in self.output(), "the demo's introduction")
        return self.output()

    def follow_tour(self) -> list[tuple[int, str]]:
        """Run each suggested command. Gives the status that was promised, and curl's output."""
        steps = re.findall(r"# (\d{3}): .*\n +curl (.*)", self.wait_for_tour())
        curl = [tool("curl"), "--silent", "--noproxy", "*"]
        return [
            (int(status), subprocess.check_output([*curl, *shlex.split(arguments)], text=True))
            for status, arguments in steps
        ]

    def check_promises(self) -> None:
        results = self.follow_tour()
        assert {status for status, _ in results} == {200, 401, 403, 429}
        for status, output in results:
            if status == 429:
                assert output.split() == ["200"] * 10 + ["429"] * 2
            else:
                assert output.startswith(f"HTTP/1.1 {status} "), output

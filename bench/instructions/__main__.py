"""Counts the instructions that each request takes, for differences too small to time."""

import argparse
import gc
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import uvloop

from bench.instructions.cases import CASES
from bench.instructions.loopback import CONNECTIONS, Loopback
from phasegate_proxy import limiter

REQUESTS = 640
_MARKER = os.getppid
"""Nothing else calls it, so callgrind can start a new count whenever it is called."""


async def play(names: list[str]) -> None:
    for name in names:
        case = CASES[name]()
        with limiter.prepare(None, 1) as settings:
            proxy = Loopback(case, settings)
            status = await proxy.exchange(case.warm_up)
            assert status == case.status, f"{name} was answered with {status}"
            gc.freeze()
            _instrument("on")
            await proxy.exchange(2 * CONNECTIONS)  # renews what has expired meanwhile
            _MARKER()
            await proxy.exchange(REQUESTS)
            _MARKER()
            _instrument("off")


def _instrument(state: str) -> None:
    command = ["callgrind_control", f"--instr={state}", str(os.getpid())]
    subprocess.run(command, check=True, capture_output=True)


def count(names: list[str], folder: Path) -> list[float]:
    output = folder / "callgrind.out"
    callgrind = [
        *("valgrind", "--quiet", "--tool=callgrind", "--instr-atstart=no"),
        *(f"--dump-before={_MARKER.__name__}", f"--callgrind-out-file={output}"),
    ]
    subprocess.run(
        [*callgrind, sys.executable, "-m", __package__, "--play", *names],
        env={**os.environ, "PYTHONHASHSEED": "0"},
        check=True,
    )
    dumps = (Path(f"{output}.{2 * number + 2}").read_text() for number in range(len(names)))
    return [int(re.findall(r"^totals: (\d+)", dump, re.M)[0]) / REQUESTS for dump in dumps]


def main() -> None:
    parser = argparse.ArgumentParser(prog=f"python -m {__package__}", description=__doc__)
    parser.add_argument("cases", nargs="*", help=f"default: all of {', '.join(CASES)}")
    parser.add_argument("--keep", type=Path, help="a folder to leave callgrind's profiles in")
    parser.add_argument("--play", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if unknown := set(arguments.cases) - set(CASES):
        parser.error(f"no case is named {', '.join(sorted(unknown))}; see --help")
    names = list(dict.fromkeys(["plain", *(arguments.cases or CASES)]))
    if arguments.play:
        uvloop.run(play(names))
        return
    with tempfile.TemporaryDirectory() as folder:
        counts = count(names, arguments.keep or Path(folder))
    print("| Case | Instructions | Beside plain |\n|---|---|---|")
    for name, instructions in zip(names, counts, strict=True):
        print(f"| {name} | {instructions:,.0f} | {instructions / counts[0] - 1:+.1%} |")


main()

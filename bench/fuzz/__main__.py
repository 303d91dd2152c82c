"""Fuzzes the parsing that is our own, with atheris. Findings are saved under .tools/fuzz."""

import argparse
import subprocess
import sys
from importlib import import_module

from bench.fuzz import TARGETS, WORDS
from e2e.harness.tools import TOOLS


def fuzz(name: str, seconds: int) -> None:
    import atheris

    with atheris.instrument_imports(
        include=["phasegate_core", "phasegate_operator", "phasegate_proxy"]
    ):
        target = import_module(f"{__package__}.{name}")
    folder = TOOLS / "fuzz" / name
    corpus = folder / "corpus"
    corpus.mkdir(parents=True, exist_ok=True)
    for number, seed in enumerate(target.SEEDS):
        (corpus / f"seed-{number}").write_bytes(seed)
    escaped = ("".join(f"\\x{byte:02x}" for byte in word) for word in WORDS)
    (folder / "words").write_text("".join(f'"{word}"\n' for word in escaped))
    options = [
        f"-dict={folder}/words",
        f"-max_total_time={seconds}",
        "-timeout=10",
        f"-artifact_prefix={folder}/",
    ]
    atheris.Setup(
        [name, str(corpus), "-verbosity=0", "-print_final_stats=1", *options], target.check
    )
    atheris.Fuzz()


def main() -> None:
    parser = argparse.ArgumentParser(prog=f"python -m {__package__}", description=__doc__)
    parser.add_argument("target", nargs="?", choices=TARGETS, help="default: each in turn")
    parser.add_argument("--seconds", type=int, default=60, help="for each target (default: 60)")
    options = parser.parse_args()
    if options.target:
        fuzz(options.target, options.seconds)
        return
    for name in TARGETS:  # each in a process of its own, which libFuzzer ends
        print(f"Fuzzing {name}", flush=True)
        command = [sys.executable, "-m", __package__, name, f"--seconds={options.seconds}"]
        if status := subprocess.run(command).returncode:
            sys.exit(status)


if __name__ == "__main__":
    main()

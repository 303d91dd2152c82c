"""Measures CPU per request beside other proxies: the median of the rounds, with their range."""

import argparse
import os
import platform
import sys

from bench.measure import measure
from bench.peers import PEERS
from bench.report import report
from bench.rig import installed
from bench.workloads import WORKLOADS


def positive(text: str) -> int:
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="python -m bench",
        description=__doc__,
        epilog="workloads:\n"
        + "\n".join(f"  {name:<12} {workload.summary}" for name, workload in WORKLOADS.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument(
        "workloads", nargs="*", default=["plain", "gateway"], help="or `all`; default: %(default)s"
    )
    parser.add_argument("--peers", nargs="+", choices=PEERS, help="default: all that are present")
    parser.add_argument("--rounds", type=positive, default=5, help="default: %(default)s")
    parser.add_argument("--seconds", type=positive, default=3, help="a round; default: %(default)s")
    parser.add_argument(
        "--rate", type=int, default=2000, help="requests/s for latency, or 0; default: %(default)s"
    )
    arguments = parser.parse_args()
    if arguments.workloads == ["all"]:
        arguments.workloads = list(WORKLOADS)
    if unknown := set(arguments.workloads) - set(WORKLOADS):
        parser.error(f"no workload is named {', '.join(sorted(unknown))}; see --help")
    return arguments


def main() -> None:
    arguments = parse_arguments()
    if sys.platform != "linux" or len(os.sched_getaffinity(0)) < 2:
        sys.exit("The benchmark needs Linux and at least two cores.")
    names = arguments.peers or [name for name in PEERS if name != "haproxy" or installed(name)]
    needed = ["nginx", "wrk", "h2load", *({"haproxy"} & set(names))]
    if missing := [program for program in needed if not installed(program)]:
        sys.exit(
            f"The benchmark needs {', '.join(missing)}. On Debian:\n"
            "  sudo apt-get install $(cat bench/debian-packages.txt)"
        )
    peers = [PEERS[name] for name in dict.fromkeys(["phasegate", *names])]
    print(
        f"Python {platform.python_version()} on {platform.machine()}; "
        f"median (range) of {arguments.rounds} rounds of {arguments.seconds} s\n"
    )
    failed = False
    for name in arguments.workloads:
        workload = WORKLOADS[name]
        able = [p for p in peers if p.name in ("phasegate", "nginx") or not workload.is_nginx_only]
        results = measure(workload, able, arguments.rounds, arguments.seconds, arguments.rate)
        print(report(workload, results), flush=True)
        failed |= any(result.failure for result in results)
    sys.exit(failed)


main()

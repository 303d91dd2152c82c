"""Sends mixed traffic and edits the configuration, while parts are killed and cut off."""

import argparse
import asyncio
import json
import shutil
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import uvloop

from bench.soak import network, verdicts
from bench.soak.churn import Churn
from bench.soak.faults import Faults
from bench.soak.overload import overload
from bench.soak.resources import Resources
from bench.soak.system import OPEN, System
from bench.soak.traffic import Traffic
from bench.soak.verdicts import Finding
from e2e.harness.tools import tool

Act = Callable[[], None]

_SHORT_SECONDS = 600


def inflict(faults: list[Act], recover: Act, seconds: float, early_only: Act | None = None) -> None:
    """Each fault in turn, at least once."""
    start = time.monotonic()
    while True:
        for fault in faults:
            began = time.monotonic()
            if fault == early_only and began - start > max(1, seconds / 3):
                continue
            fault()
            recover()
            name, took = fault.__name__.replace("_", " "), time.monotonic() - began
            print(f"{began - start:5.0f} s  {name}: whole again after {took:.1f} s", flush=True)
            time.sleep(seconds / 200)
        if time.monotonic() - start >= seconds:
            return


async def soak(system: System, seconds: float) -> list[Finding]:
    resources, stop = Resources(system), asyncio.Event()
    with Churn(system) as churn:
        faults = Faults(system, churn, outage=min(20, 1.5 + seconds / 100))
        faults.wait_for_redis()
        async with Traffic(system, churn) as traffic, asyncio.TaskGroup() as group:
            group.create_task(traffic.run(stop))
            await asyncio.sleep(2)  # every limit fills once before the first fault
            lanes = [
                # The last operator must live long enough for a leak to show.
                (faults.of_control, faults.wait_for_an_edit, seconds, faults.kill_operator),
                (faults.of_data, faults.wait_for_redis, seconds),
            ]
            tasks = [group.create_task(asyncio.to_thread(inflict, *lane)) for lane in lanes]
            while not all(task.done() for task in tasks):
                resources.sample()
                await asyncio.sleep(0.25)
            stop.set()
    # A stall opens two connections for each request, which a short run gives no time to expire.
    pooled = 2 * traffic.most_in_flight if seconds < _SHORT_SECONDS else 0
    trespassers = json.loads(system.proxies[0].request("/trespassers", OPEN).body)
    return [
        *verdicts.on_requests(traffic, faults),
        Finding(not trespassers, f"past a guard in {churn.edits} edits: {trespassers or 'none'}"),
        *verdicts.on_limits(traffic, faults),
        *resources.findings(pooled),
        *[finding async for finding in overload(system.proxies[0], min(30, 3 + seconds / 60))],
        *verdicts.on_logs(system.folder),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(prog=f"python -m {__package__}", description=__doc__)
    parser.add_argument(
        "--minutes", type=float, default=30, help="0 inflicts each fault once (default: 30)"
    )
    seconds = parser.parse_args().minutes * 60
    for program in ("etcd", "kube-apiserver", "kubectl", "redis-server", "curl"):
        tool(program)  # while there is a network to fetch it from
    network.isolate()
    folder = Path(tempfile.mkdtemp(prefix="phasegate-soak-"))
    print(f"Logs go to {folder}, and stay there if the soak fails.", flush=True)
    with System(folder) as system:
        system.start()
        findings = uvloop.run(soak(system, seconds))
    for holds, text in findings:
        print("ok    " if holds else "FAILED", text)
    if not all(finding.holds for finding in findings):
        sys.exit(1)
    shutil.rmtree(folder)


if __name__ == "__main__":
    main()

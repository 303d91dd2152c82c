"""Sends a workload to one proxy, with wrk or h2load, and checks what comes back."""

import re
import socket
import statistics
import subprocess
import time
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from bench.rig import Rig, installed
from bench.workloads import HOST, TARGET, identities
from e2e.harness.credentials import trusting_context
from e2e.harness.wire import Message, Wire

CONNECTIONS = 64
HTTP2_CONNECTIONS = 16


class WrongResponses(Exception):
    """A proxy did not answer as the workload requires, so its cost means nothing."""


@dataclass(frozen=True)
class Tally:
    requests: int
    bytes: int
    wrong: int


class Load:
    def __init__(self, rig: Rig, port: int) -> None:
        self._workload = rig.workload
        self._folder = rig.folder
        self._port = port
        self._scheme = "https" if rig.workload.tls else "http"
        self.token = identities(rig.workload.users).tokens[0]
        self._sent = 0
        self._requests = rig.folder / "requests"
        if not self._requests.exists():
            self._requests.write_bytes(b"\0".join(rig.workload.requests()))

    def probe(self, token: str) -> Message:
        """One request of the workload, over HTTP/1.1."""
        with self._connect() as wire:
            return self._request(wire, token)

    def _connect(self) -> Wire:
        workload = self._workload
        sock = socket.create_connection(("127.0.0.1", self._port))
        if workload.tls:
            sock = trusting_context().wrap_socket(sock, server_hostname=HOST)
        return Wire(sock)

    def _request(self, wire: Wire, token: str) -> Message:
        workload = self._workload
        body = b"x" * workload.body_size or None
        headers = workload.headers(token)
        return wire.request(TARGET, HOST, method=workload.method, headers=headers, body=body)

    def send(self, seconds: int) -> Tally:
        if self._workload.websocket:
            return self._send_messages(seconds)
        return self._send_http2(seconds) if self._workload.http2 else self._send_http1(seconds)

    def send_checked(self, seconds: int) -> int:
        """How many requests were answered. All of the answers must be right."""
        tally = self.send(seconds)
        least = 0 if self._workload.refused else tally.requests * self._workload.reply_size
        if tally.wrong or not tally.requests or tally.bytes < least:
            raise WrongResponses(tally)
        return tally.requests

    def latency(self, rate: int, seconds: int) -> tuple[float, float]:
        """The median and 99th percentile, in microseconds, at a fixed rate from one user."""
        log = self._folder / "latencies"
        log.unlink(missing_ok=True)
        protocol = [] if self._workload.http2 else ["--h1"]
        self._h2load(seconds, "--clients=4", f"--rps={rate / 4}", f"--log-file={log}", *protocol)
        rows = [line.split("\t") for line in log.read_text().splitlines()]
        if wrong := {status for _, status, _ in rows} - {"200"}:
            raise WrongResponses(f"statuses {wrong}")
        cuts = statistics.quantiles([int(duration) for _, _, duration in rows], n=100)
        return cuts[49], cuts[98]

    def _send_http1(self, seconds: int) -> Tally:
        status = self._workload.status
        output = _run(
            installed("wrk"),
            "--threads=1",
            f"--connections={CONNECTIONS}",
            f"--duration={seconds}s",
            f"--script={Path(__file__).with_name('load.lua')}",
            f"{self._scheme}://{HOST}:{self._port}/",
            self._requests,
            self._sent,
            status,
        )
        requests, size, broken, refused, unexpected = map(int, output.splitlines()[-1].split())
        # The next round carries on from here, so that no cache has seen its tokens lately.
        self._sent += requests + CONNECTIONS
        return Tally(requests, size, broken + (refused if status == 200 else unexpected))

    def _send_http2(self, seconds: int) -> Tally:
        streams = CONNECTIONS // HTTP2_CONNECTIONS
        output = self._h2load(
            seconds, f"--clients={HTTP2_CONNECTIONS}", f"--max-concurrent-streams={streams}"
        )
        if "Application protocol: h2" not in output:
            raise WrongResponses("HTTP/2 was not negotiated")
        counts = {
            name: int(count)
            for count, name in re.findall(r"(\d+)\)? (succeeded|failed|3xx|data)", output)
        }
        return Tally(counts["succeeded"], counts["data"], counts["failed"] + counts["3xx"])

    def _send_messages(self, seconds: int) -> Tally:
        message = b"x" * self._workload.reply_size
        with ExitStack() as stack:
            wires = [stack.enter_context(self._connect()) for _ in range(CONNECTIONS)]
            wrong = sum(self._request(wire, self.token).status != 101 for wire in wires)
            sent, end = 0, time.monotonic() + seconds
            while time.monotonic() < end:
                for wire in wires:
                    wire.send(message)
                wrong += sum(wire.read(len(message)) != message for wire in wires)
                sent += CONNECTIONS
        return Tally(sent, sent * len(message), wrong)

    def _h2load(self, seconds: int, *options: str) -> str:
        headers = {":authority": HOST, **self._workload.headers(self.token)}
        if size := self._workload.body_size:
            (body := self._folder / "body").write_bytes(b"x" * size)
            options += (f"--data={body}",)
        return _run(
            installed("h2load"),
            f"--duration={seconds}",
            f"--connect-to=127.0.0.1:{self._port}",
            *(f"--header={name.lower()}: {value}" for name, value in headers.items()),
            *options,
            f"{self._scheme}://{HOST}:{self._port}{TARGET}",
        )


def _run(*command: object) -> str:
    return subprocess.run(
        list(map(str, command)), stdout=subprocess.PIPE, text=True, check=True
    ).stdout

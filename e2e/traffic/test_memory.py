"""A worker's memory does not follow the size of bodies, and little the number of connections."""

import resource
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from e2e.harness.credentials import trusting_context
from e2e.harness.manifests import HOST
from e2e.harness.processes import memory_mib
from e2e.harness.wire import head
from e2e.traffic.parts import Http2Client, app, curl_command

MIB = 1 << 20
SIZE = 2048 * MIB
STALL_SECONDS = 0.2


@pytest.fixture
def gateway(run_gateway):
    """A fresh worker has no freed memory to hide growth in."""
    return run_gateway(arguments=["--idle-timeout=1h"])


@pytest.fixture
def growth(gateway):
    """How many MiB the worker's peak is above where it stood when the test began."""
    (worker,) = gateway.worker_pids()
    Path(f"/proc/{worker}/clear_refs").write_text("5")  # forgets the earlier peak
    before = memory_mib(worker)
    return lambda: memory_mib(worker, "VmHWM") - before


def take_slowly(read_into, size):
    """With stalls in which a sender that nothing held back would get far ahead."""
    buffer, total, stall_at = bytearray(MIB), 0, 0
    while total < size and (count := read_into(buffer)):
        total += count
        if total > stall_at:
            stall_at += SIZE // 3
            time.sleep(STALL_SECONDS)
    return total


@pytest.mark.parametrize("mode", ["http1.1", "h2"])
def test_a_huge_upload_to_a_slow_backend(
    gateway, backend, growth, tmp_path, own, record_property, mode
):
    gateway.apply(app(backend))
    with (tmp_path / "sparse").open("wb") as file:
        file.truncate(SIZE)
    client = own(
        subprocess.Popen(curl_command(gateway, mode, "--fail", "--upload-file", file.name))
    )
    with backend.accept() as upstream:
        assert upstream.read_head().header("content-length") == str(SIZE)
        rest = SIZE - len(upstream._buffer)
        assert take_slowly(upstream.socket.recv_into, rest) == rest
        upstream.respond()
        assert client.wait(15) == 0
    record_property("growth_mib", growth())
    assert growth() < 20


@pytest.mark.parametrize("mode", ["http1.1", "h2"])
def test_a_huge_download_to_a_slow_reader(gateway, backend, growth, own, record_property, mode):
    def send():
        upstream.read_message()
        upstream.send(head("HTTP/1.1 200 OK", f"Content-Length: {SIZE}"))
        for piece in [bytes(MIB)] * (SIZE // MIB):
            upstream.socket.sendall(piece)

    gateway.apply(app(backend))
    client = own(subprocess.Popen(curl_command(gateway, mode), stdout=subprocess.PIPE))
    with backend.accept() as upstream, ThreadPoolExecutor(1) as thread:
        thread.submit(send)
        assert take_slowly(client.stdout.readinto, SIZE) == SIZE
    assert client.wait(15) == 0
    record_property("growth_mib", growth())
    assert growth() < 20


@pytest.mark.parametrize(
    ("mode", "count", "most_kib"),
    [("http1.1", 10_000, 15), ("https1.1", 500, 30), ("h2", 500, 56)],
)
def test_idle_connections(gateway, echo, own, record_property, mode, count, most_kib):
    """Each has had a request answered, with enough bytes to fill a TLS record."""
    echo.answer = lambda wire, _: wire.respond(body=bytes(16_384))
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    gateway.apply(app(echo))
    context = trusting_context()

    def connect():
        wire = own(gateway.connect() if mode == "http1.1" else gateway.connect_tls(context=context))
        if mode == "h2":
            client = Http2Client(wire)
            wire.send(client.request(1))
            client.read_until(lambda: client.streams[1].has_ended)
        else:
            assert wire.request("/", HOST).status == 200

    connect()
    (worker,) = gateway.worker_pids()
    before = memory_mib(worker)
    for _ in range(count):
        connect()
    each_kib = (memory_mib(worker) - before) * 1024 / count
    record_property("each_kib", each_kib)
    assert f"phasegate_connections {count + 1}".encode() in gateway.admin("/metrics").body
    assert each_kib < most_kib

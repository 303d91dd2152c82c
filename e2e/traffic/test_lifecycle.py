"""Draining, lost workers, and the limits on slow and surplus clients."""

import os
import signal
import sys

from e2e.harness import manifests
from e2e.harness.credentials import trusting_context
from e2e.harness.frames import Frames
from e2e.harness.processes import is_listening, wait_until
from e2e.harness.wire import PATIENCE, Wire, head
from e2e.traffic.parts import (
    HOST_LINE,
    Http2Client,
    WebSocketEcho,
    app,
    echoes,
    open_websocket,
)

GET = head("GET / HTTP/1.1", HOST_LINE)
IMPATIENT_PHASEGATE = """
import runpy
from phasegate_proxy.processes import worker_process
worker_process.PING_SECONDS, worker_process.STUCK_SECONDS = 0.1, 1.5
runpy.run_module("phasegate_cli", run_name="__main__")
"""


def test_new_connections_are_served_during_the_grace_period(run_gateway, echo):
    gateway = run_gateway(app(echo), arguments=["--drain-delay", "1h"])
    gateway.process.signal(signal.SIGTERM)
    wait_until(lambda: gateway.admin("/readyz").status == 503)
    assert gateway.admin("/healthz").status == 200
    wait_until(lambda: gateway.request().header("connection") == "close")
    with gateway.connect_tls() as client:
        assert client.request("/", manifests.HOST).status == 200
    (lost,) = gateway.worker_pids()
    os.kill(lost, signal.SIGKILL)
    wait_until(lambda: lost not in gateway.worker_pids())
    assert gateway.request().header("connection") == "close"  # its successor knows too
    gateway.process.kill()


def test_requests_in_flight_finish_and_then_the_proxy_ends(run_gateway, backend, own):
    gateway = run_gateway(app(backend), arguments=["--drain-delay", "0", "--drain-timeout", "1h"])
    idle = [own(gateway.connect()), own(gateway.connect_tls())]
    idle.append(own(Wire(gateway.dial(gateway.https_port))))
    old, new = own(gateway.connect_tls()), Http2Client(own(gateway.connect_tls()))
    old.send(GET)
    new.wire.send(new.request(1))
    upstreams = [backend.accept(), backend.accept()]

    gateway.process.signal(signal.SIGTERM)
    new.read_until(lambda: len(new.goaways) == 2)
    assert [frame.last_stream_id for frame in new.goaways] == [2**31 - 1, 1]
    wait_until(lambda: not is_listening(gateway.http_port) and not is_listening(gateway.https_port))
    for upstream in upstreams:
        upstream.read_message()
        upstream.respond(body=b"done")
    response = old.read_message()
    assert (response.body, response.header("connection")) == (b"done", "close")
    old.close()
    new.read_until(lambda: new.streams[1].has_ended)
    assert new.streams[1].body == b"done"
    assert [client.read_to_end() for client in idle] == [b""] * 3
    assert gateway.process.wait(PATIENCE) == 0
    assert [entry["status"] for entry in gateway.access_log()] == [200, 200]


def test_what_outlasts_the_drain_is_cut_off(run_gateway, own):
    arguments = ["--drain-delay", "0", "--drain-timeout", "200ms"]
    gateway = run_gateway(app(own(WebSocketEcho())), arguments=arguments)
    with open_websocket(gateway) as websocket:
        assert echoes(websocket)
        gateway.process.signal(signal.SIGTERM)
        assert gateway.process.wait(PATIENCE) == 0
    assert [entry["status"] for entry in gateway.access_log()] == [101]


def test_a_lost_worker_is_replaced_with_the_current_configuration(run_gateway, echo, own):
    gateway = run_gateway(app(echo), workers=2)
    gateway.apply(app(echo), manifests.policy(content={"respond": {"body": "new"}}))
    context = trusting_context()
    with gateway.connect_tls(context=context) as client:
        client.request("/", manifests.HOST)
        session = client.socket.session
    lost = gateway.worker_pids()
    assert len(lost) == 2
    for pid in lost:
        os.kill(pid, signal.SIGKILL)
    wait_until(lambda: not set(lost) & set(gateway.worker_pids()))
    assert {gateway.request().body for _ in range(20)} == {b"new"}  # none is refused meanwhile
    assert own(gateway.connect_tls(context=context, session=session)).socket.session_reused
    gateway.wait_ready()
    assert b"phasegate_worker_restarts_total 2" in gateway.admin("/metrics").body


def test_a_stuck_worker_is_replaced_and_its_queue_served(run_gateway, echo, own):
    gateway = run_gateway(app(echo), program=[sys.executable, "-c", IMPATIENT_PHASEGATE])
    (stuck,) = gateway.worker_pids()
    os.kill(stuck, signal.SIGSTOP)
    waiting = own(gateway.connect())
    waiting.send(GET)
    gateway.apply(app(echo))  # an update that it never acknowledges holds up no later one
    gateway.apply(app(echo))
    assert waiting.read_message().status == 200
    assert stuck not in gateway.worker_pids()
    assert "worker 0 is stuck: no answer in 1.5 s" in gateway.process.output()


def test_a_temporary_folder_too_long_for_a_socket_does_no_harm(run_gateway, echo, tmp_path):
    (folder := tmp_path / ("x" * 120)).mkdir()
    assert run_gateway(app(echo), env={"TMPDIR": str(folder)}).request().status == 200


def test_slow_clients_are_cut_off(run_gateway, echo, own):
    echo.answer = lambda wire, _: wire.respond(body=bytes(30_000_000))
    arguments = [f"--{name}-timeout=1s" for name in ("head", "idle", "send")]
    gateway = run_gateway(app(echo), arguments=arguments)
    handshake = own(Wire(gateway.dial(gateway.https_port)))
    handshake.send(b"\x16\x03\x01")
    trickle, deaf, idle = (own(gateway.connect()) for _ in range(3))
    trickle.send(GET[:-2])
    deaf.send(GET)
    idle.send(Frames().greeting(is_client=True))
    assert trickle.read_message().status == 408
    assert handshake.read_to_end() == b""
    assert idle.read_to_end()
    assert gateway.logged('"status": 200')
    assert len(deaf.read_to_end()) < 30_000_000


def test_a_connection_past_the_limit_is_refused_at_once(run_gateway, echo):
    gateway = run_gateway(app(echo), arguments=["--max-connections", 2])
    with gateway.connect() as first, gateway.connect_tls() as second:
        assert {client.request("/", manifests.HOST).status for client in (first, second)} == {200}
        assert gateway.request().status == 503
        with Wire(gateway.dial(gateway.https_port)) as third:
            assert third.read_to_end() == b""
    wait_until(lambda: gateway.request().status == 200)


def test_ctrl_c_waits_for_no_load_balancer(run_gateway, echo):
    gateway = run_gateway(app(echo), arguments=["--drain-delay", "1h"])
    gateway.process.signal(signal.SIGINT)
    assert gateway.process.wait() == 0

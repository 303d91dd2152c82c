"""Configuration and endpoints change under steady load, and no client notices."""

import collections
import threading
from concurrent.futures import ThreadPoolExecutor

from e2e.harness import manifests
from e2e.harness.backends import Echo
from e2e.harness.manifests import HOST
from e2e.harness.processes import wait_until
from e2e.traffic.parts import Http2Client, WebSocketEcho, echoes, open_websocket

CHANGES, CHANGES_PER_ENDPOINT = 100, 10


def test_a_hundred_changes_and_a_rolling_update_fail_nothing(run_gateway, own, root_authority):
    sockets = own(WebSocketEcho())
    pods = collections.deque(own(Echo()) for _ in range(3))

    def objects(number):
        step = {"headers": {"set": {"X-Revision": str(number)}}}
        return [
            manifests.ingress(paths={"/": "web", "/ws": "ws", f"/{number}": "web"}, tls="tls"),
            manifests.tls_secret("tls", root_authority.issue(HOST)),
            manifests.service("web", *pods),
            manifests.service("ws", sockets),
            manifests.policy(tls={"redirect": False}, rewrite=[step]),
        ]

    gateway = run_gateway(objects(0), workers=2)
    answers, is_over = collections.Counter(), threading.Event()

    def post(connect):
        with connect() as client:
            while not is_over.wait(0.002):
                assert client.request("/", HOST, method="POST", body=b"a").echoed.body == b"a"
                answers[connect.__name__] += 1

    def reconnect():
        while not is_over.wait(0.01):
            assert gateway.request().status == 200
            answers["new"] += 1

    def multiplex():
        with gateway.connect_tls() as wire:
            client, stream = Http2Client(wire), 1
            while not is_over.wait(0.005):
                wire.send(client.request(stream, method="DELETE"))
                client.read_until(lambda stream=stream: client.streams[stream].has_ended)
                assert client.streams[stream].message.status == 200
                answers["h2"] += 1
                stream += 2

    def revision():
        return int(gateway.request().echoed.header("x-revision"))

    def all_answered_since(before):
        for load in loads:
            assert not load.done(), load.exception()
        return len(answers) == len(loads) and all(answers[n] > before[n] + 1 for n in answers)

    with ThreadPoolExecutor(4) as threads, open_websocket(gateway, tls=True) as websocket:
        loads = [threads.submit(post, each) for each in (gateway.connect, gateway.connect_tls)]
        loads += [threads.submit(reconnect), threads.submit(multiplex)]
        try:
            for number in range(1, CHANGES + 1):
                leaving = None
                if number % CHANGES_PER_ENDPOINT == 0:
                    leaving = pods.popleft()
                    pods.append(own(Echo()))
                # Only before an endpoint stops is it worth asking every worker.
                (gateway.apply if leaving else gateway.write)(objects(number))
                wait_until(lambda number=number: revision() == number)
                assert echoes(websocket)
                if leaving:  # as a pod does, it finishes its requests first
                    before = answers.copy()
                    wait_until(lambda before=before: all_answered_since(before))
                    leaving.close()
        finally:
            is_over.set()
    for load in loads:
        load.result()
    assert all(pod.requests for pod in list(pods)[:-1])

"""HTTP/2 on both sides, with events in any order: nothing raises, and nothing is left behind."""

import random

import pytest
from memory_http2 import Peer, connect
from memory_proxy import endpoint

from e2e.harness import manifests
from e2e.harness.frames import INITIAL_WINDOW, MAX_STREAMS, REFUSED_STREAM

GRPC = ("content-type", "application/grpc")


def frame_from(peer, stream, draw):
    """Mostly what may follow a head, at times what may not."""
    size = draw.choice([0, 1, 300, 20_000, 60_000])
    choices = {
        lambda: peer.data(stream, bytes(max(min(size, peer.window(stream)), 0))): 10,
        lambda: peer.data(stream, b"", end=True): 5,
        lambda: peer.headers(stream, [("x-sum", "1")], end=True): 2,
        lambda: peer.credit(stream, 100_000): 4,
        lambda: peer.reset(stream, draw.choice([0, 2, REFUSED_STREAM])): 2,
        lambda: peer.goaway(0 if isinstance(peer.newest, int) else stream): 0.3,
    }
    return draw.choices(list(choices), list(choices.values()))[0]()


def client_frame(client, draw):
    if client.newest > 0 and draw.random() < 0.7:
        return frame_from(client, max(client.newest - 2 * draw.randrange(3), 1), draw)
    client.newest += 2
    headers = draw.choice([[], [GRPC], [("expect", "100-continue")], [("content-length", "300")]])
    method = draw.choice(["GET", "POST", "HEAD"])
    return client.request(client.newest, *headers, method=method, end=draw.random() < 0.4)


def backend_frame(backend, draw):
    if not (asked := [number for number, stream in backend.streams.items() if stream.heads]):
        return b""
    if (stream := draw.choice(asked[-3:])) in backend.answered:
        return frame_from(backend, stream, draw)
    status = draw.choice(["200", "200", "103", "204", "503"])
    if status != "103":
        backend.answered.add(stream)
    headers = [(":status", status), ("content-type", "text/plain")]
    return backend.headers(stream, headers, end=status != "103" and draw.random() < 0.3)


@pytest.mark.parametrize("seed", range(40))
def test_any_order_of_events(start, seed):
    draw = random.Random(seed)
    random.seed(seed)
    policy = manifests.policy(
        content={"proxy": {"maxBodySize": "100Ki", "retries": {"statuses": [503]}}},
        response=[{"compress": {}}] * (seed % 2),
    )
    service = manifests.service("web", endpoint(1), endpoint(2), app_protocol="h2c")
    proxy, client, backends = start(manifests.ingress(), service, policy), None, []
    for _ in range(120):
        if client is None or client.end.is_closed:
            client = connect(proxy, {INITIAL_WINDOW: draw.choice([0, 1000, 1 << 20])})
            client.newest = -1
        for end in proxy.upstreams[len(backends) :]:
            settings = {INITIAL_WINDOW: draw.choice([0, 1 << 20]), MAX_STREAMS: draw.choice([1, 9])}
            backends.append(Peer(end, is_client=False, settings=settings))
            backends[-1].answered, backends[-1].newest = set(), None
        alive = [backend for backend in backends if not backend.end.is_closed]
        peer = draw.choice(alive) if alive and draw.random() < 0.55 else client
        frame = client_frame if peer is client else backend_frame
        peer.send().send(b"".join(frame(peer, draw) for _ in range(draw.randint(1, 4))))
        if not peer.end.is_closed and (chance := draw.random()) < 0.08:
            if chance < 0.01:
                peer.end.leave()
            elif chance < 0.02:
                proxy.pass_time(draw.choice([6, 61]))
            else:
                (
                    peer.end.protocol.pause_writing
                    if chance < 0.04
                    else peer.end.protocol.resume_writing
                )()
    client.end.leave()
    assert len(proxy.logged) > 3
    assert len({request.id for request in proxy.logged}) == len(proxy.logged)
    assert not (proxy.gateway.relays or proxy.clients)
    members = proxy.configuration.backends.get("demo/web:80").members
    assert {each.in_flight for each in members.endpoints} == {0}

"""However bytes are cut up or damaged, each side sees the messages that were meant, or none."""

from itertools import pairwise

import httptools
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from memory_proxy import HOST, OK, messages

from e2e.harness.wire import chunk, head

seeded = settings(
    max_examples=150, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck)
)

LOOKALIKES = [b"\r\n", b"\r\n\r\n", b"0\r\n\r\n", b"GET /smuggled HTTP/1.1\r\nHost: x\r\n\r\n"]
pieces = st.lists(st.binary(min_size=1, max_size=20) | st.sampled_from(LOOKALIKES), max_size=4)
values = st.text(st.characters(min_codepoint=0x21, max_codepoint=0xFF, exclude_characters="\x7f"))
extras = st.lists(
    st.tuples(st.sampled_from(["X-A", "x-a", "X_b", "Set-Cookie"]), values), max_size=3
)
cuts = st.lists(st.integers(0, 600), max_size=12)


@st.composite
def framed(draw, line, *fixed):
    """The bytes of a valid message, then its own headers, body and trailers."""
    parts, headers, trailers = draw(pieces), draw(extras), []
    if draw(st.booleans()):
        framing, body = f"Content-Length: {sum(map(len, parts))}", b"".join(parts)
    else:
        trailers = draw(extras)
        extension = draw(st.sampled_from([b"", b";a", b';a="b c"']))
        framing = draw(
            st.sampled_from(["Transfer-Encoding: chunked", "transfer-encoding:Chunked "])
        )
        body = b"".join(chunk(part).replace(b"\r", extension + b"\r", 1) for part in parts)
        body += head("0", *(f"{name}: {value}" for name, value in trailers))
    lines = (f"{name}: {value}" for name, value in headers)
    return head(line, *fixed, framing, *lines) + body, headers, b"".join(parts), trailers


def cut(data, positions):
    bounds = [0, *sorted(position % (len(data) + 1) for position in positions), len(data)]
    return [data[start:end] for start, end in pairwise(bounds)]


def essence(message):
    own = [pair for pair in message.headers if pair[0].lower() in ("x-a", "x_b", "set-cookie")]
    return own, message.body, message.trailers


class Strict:
    """A backend that reads with llhttp, and answers each request that it finds."""

    def __init__(self):
        self.parser = httptools.HttpRequestParser(self)
        self.raw, self.completed = b"", 0

    def on_message_complete(self):
        self.completed += 1


def serve(proxy, client, data):
    """Send `data` piece by piece, and return all that the backend connections were sent."""
    backends = {}
    for piece in data:
        client.send(piece)
        while busy := [end for end in proxy.upstreams if end.received]:
            for end in busy:
                backend = backends.setdefault(end, Strict())
                before, received = backend.completed, end.take()
                backend.raw += received
                backend.parser.feed_data(received)
                assert backend.completed - before <= 1, "one request became two"
                end.send(OK * (backend.completed - before))
    return backends


@seeded
@given(st.lists(framed("POST /x HTTP/1.1", HOST), min_size=1, max_size=3), cuts)
def test_pipelined_requests_arrive_whole_however_they_are_cut(shared, requests, positions):
    client = shared.connect()
    backends = serve(shared, client, cut(b"".join(r[0] for r in requests), positions))
    seen = messages(b"".join(backend.raw for backend in backends.values()))
    assert list(map(essence, seen)) == [request[1:] for request in requests]
    assert [response.body for response in messages(client.take())] == [b"ok"] * len(requests)
    assert not client.is_ended
    client.leave()


@seeded
@given(framed("HTTP/1.1 200 OK"), cuts, st.booleans())
def test_a_response_arrives_whole_however_it_is_cut(shared, response, positions, has_hint):
    client = shared.connect().send(head("GET / HTTP/1.1", HOST))
    backend = shared.asked()
    backend.take()
    hint = head("HTTP/1.1 103 Early Hints", "Link: </a>") if has_hint else b""
    backend.send(*cut(hint + response[0], positions))
    *interim, final = messages(client.take())
    assert [message.status for message in interim] == [103] * has_hint
    assert essence(final) == response[1:]
    assert not backend.is_ended
    client.leave()


DAMAGE = st.sampled_from(
    [
        *(b"", b"\r", b"\n", b"\r\n", b" ", b"\t", b"\0", b":", b"0", b"ff", b"-1", b"\x0b"),
        b"\r\nContent-Length: 3",
        b"\r\nTransfer-Encoding: chunked",
        b"\r\nTransfer-Encoding: identity",
        b"\r\nConnection: content-length, transfer-encoding",
    ]
)
edits = st.lists(st.tuples(st.integers(0, 400), st.integers(0, 2), DAMAGE), min_size=1, max_size=3)


def damaged(data, changes):
    for position, removed, inserted in changes:
        position %= len(data) + 1
        data = data[:position] + inserted + data[position + removed :]
    return data


@settings(seeded, max_examples=600)
@given(framed("POST /x HTTP/1.1", HOST), edits, cuts)
def test_a_backend_sees_only_requests_that_the_proxy_judged(shared, request_, changes, positions):
    shared.logged.clear()
    client = shared.connect()
    data = damaged(request_[0], changes).replace(b"POST", b"GET")
    # llhttp knows fewer methods, and fewer bytes in a target, than the proxy lets through.
    data = b"POST /x " + data.partition(b" /x ")[2]
    backends = serve(shared, client, cut(data, positions))
    client.leave()
    relayed = sum(request.attempts > 0 and request.status == 200 for request in shared.logged)
    assert sum(backend.completed for backend in backends.values()) == relayed
    assert not shared.gateway.relays
    assert not shared.clients


@settings(seeded, max_examples=400)
@given(framed("HTTP/1.1 200 OK"), edits, cuts)
def test_a_damaged_response_never_becomes_two(shared, response, changes, positions):
    client = shared.connect().send(head("GET / HTTP/1.1", HOST))
    backend = shared.asked()
    backend.take()
    backend.send(*cut(damaged(response[0], changes), positions)).leave()
    try:
        finals = [message for message in messages(client.take()) if message.status >= 200]
    except ConnectionError:
        assert client.is_ended, "a response was cut short on a connection that stays open"
    else:
        assert len(finals) == 1 or (not finals and shared.asked())  # or it is being retried
    client.leave()
    for end in shared.upstreams:
        end.take()
    assert not shared.gateway.relays

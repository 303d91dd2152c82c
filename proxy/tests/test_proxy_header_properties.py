"""Any PROXY header is read as it was meant, however the connection's bytes are cut."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from memory_proxy import HOST, End, MemoryProxy, _InLoop, app
from test_framing_properties import cut, cuts, seeded

from e2e.harness.wire import head
from phasegate_proxy.wire.greeting import Greeting

BALANCER = "192.0.2.50"
GET = head("GET / HTTP/1.1", HOST)


class FromBalancer(End):
    def get_extra_info(self, name, default=None):
        return (BALANCER, 4711) if name == "peername" else super().get_extra_info(name)


@st.composite
def headers(draw):
    """A header, and the client that it names."""
    source, port = draw(st.ip_addresses()), draw(st.integers(0, 65535))
    client = str((source.version == 6 and source.ipv4_mapped) or source)
    if draw(st.booleans()):
        line = f"PROXY TCP{source.version} {source.exploded} {source.exploded} {port} 65535\r\n"
        return line.encode(), client
    rest = source.packed * 2 + port.to_bytes(2) * 2 + draw(st.binary(max_size=300))
    is_local = draw(st.booleans())
    kind = bytes([0x20 if is_local else 0x21, 0x11 if source.version == 4 else 0x21])
    header = b"\r\n\r\n\0\r\nQUIT\n" + kind + len(rest).to_bytes(2) + rest
    return header, BALANCER if is_local else client


@pytest.fixture(scope="module")
def shared():
    with MemoryProxy(app(), trusted=[BALANCER]) as proxy:
        yield proxy


def seen_by_backends(proxy, pieces):
    proxy.upstreams.clear()
    FromBalancer(proxy, _InLoop(proxy, Greeting(proxy.clients, None, True))).send(*pieces).leave()
    return [upstream.message() for upstream in proxy.upstreams]


@seeded
@given(headers(), cuts)
def test_the_client_is_the_one_named(shared, example, positions):
    header, client = example
    (request,) = seen_by_backends(shared, cut(header + GET, positions))
    assert (request.line, request.header("x-real-ip")) == ("GET / HTTP/1.1", client)


@seeded
@given(headers(), st.integers(0, 120), st.binary(max_size=3), cuts)
def test_a_damaged_header_has_one_outcome_however_it_is_cut(shared, example, at, damage, positions):
    header = example[0]
    data = header[: at % len(header)] + damage + header[at % len(header) + 1 :] + GET
    whole, in_pieces = (
        [request.header("x-real-ip") for request in seen_by_backends(shared, pieces)]
        for pieces in ([data], cut(data, positions))
    )
    assert whole == in_pieces
    assert not shared.clients

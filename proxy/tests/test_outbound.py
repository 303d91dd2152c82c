import asyncio
import gzip
import socket

import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from phasegate_proxy.destinations import Destinations
from phasegate_proxy.outbound import NotCalled, Offline, OutboundError
from phasegate_proxy.pooled_outbound import PooledOutbound
from phasegate_proxy.scripts.calls import Http


@pytest.fixture
async def server():
    async def answer(request):
        served.seen.append((request, request.transport.get_extra_info("peername")))
        match request.path:
            case "/moved":
                return web.Response(status=302, headers={"Location": "/"})
            case "/slow":
                await asyncio.Event().wait()
            case "/packed":
                body = gzip.compress(bytes(10_000_000))
                return web.Response(body=body, headers={"Content-Encoding": "gzip"})
        return web.Response(text="hello", headers=[("Set-Cookie", "a=1"), ("set-cookie", "b=2")])

    async with RawTestServer(answer, host="127.0.0.1") as served:
        served.seen, served.url = [], f"http://localhost:{served.port}"
        yield served


@pytest.fixture
async def outbound():
    client = PooledOutbound(Destinations())
    yield client
    await client.close()


@pytest.mark.parametrize("limit", [0, 5])
async def test_calls_share_a_connection_and_no_cookie(server, outbound, limit):
    for _ in range(3):
        answer = await outbound.fetch("GET", f"{server.url}/a%2fb?x=%3a", tenant=True, limit=limit)
        assert (answer.status, answer.body) == (200, b"hello"[:limit])
        assert b"\r\nSet-Cookie: a=1\r\nset-cookie: b=2" in answer.headers
    assert len({peer for _, peer in server.seen}) == 1
    assert {(r.raw_path, r.headers.get("Cookie")) for r, _ in server.seen} == {
        ("/a%2fb?x=%3a", None)
    }


async def test_a_script_sends_a_header_repeated_in_another_letter_case(server, outbound):
    headers = [("X-A", "1"), ("x-a", "2")]
    await Http(outbound, tenant=False).get(server.url, headers=headers)
    assert server.seen[0][0].headers.getall("X-A") == ["1", "2"]


async def test_a_redirect_is_returned(server, outbound):
    assert (await outbound.fetch("GET", f"{server.url}/moved", tenant=False)).status == 302
    assert len(server.seen) == 1


async def test_answers_are_bounded_in_size_and_time(server, outbound):
    with pytest.raises(OutboundError, match="larger than 1048576 bytes"):
        await outbound.fetch("GET", f"{server.url}/packed", tenant=False)
    with pytest.raises(OutboundError, match="no answer within") as raised:
        await outbound.fetch("GET", f"{server.url}/slow", tenant=False, within=0.05)
    assert raised.value.timed_out


@pytest.mark.parametrize(
    "address",
    ["127.0.0.1", "::1", "::ffff:127.0.0.1", "169.254.1.1", "fe80::1", "10.96.0.9", "127.1", "0"],
)
def test_the_address_check_refuses_before_there_is_a_socket(address):
    destinations = Destinations(restricts_tenants=True)
    destinations.own_addresses = frozenset({"10.96.0.9"})
    check = PooledOutbound(destinations).socket_for_tenant
    with pytest.raises(PermissionError, match="loopback, link-local or Phasegate itself"):
        check((socket.AF_INET, socket.SOCK_STREAM, 0, "", (address, 80)))
    check((socket.AF_INET, socket.SOCK_STREAM, 0, "", ("10.96.0.10", 80))).close()


async def test_in_a_cluster_only_the_platform_reaches_this_test_s_own_server(server):
    outbound = PooledOutbound(Destinations(restricts_tenants=True))
    for url in (server.url, f"http://127.0.0.1:{server.port}"):
        assert (await outbound.fetch("GET", url, tenant=False)).status == 200
        with pytest.raises(OutboundError, match="is loopback"):
            await outbound.fetch("GET", url, tenant=True)
    await outbound.close()
    assert len(server.seen) == 2


async def test_offline_names_what_it_did_not_call(server):
    with pytest.raises(NotCalled, match=server.url):
        await Offline().fetch("GET", server.url, tenant=False)
    assert not server.seen

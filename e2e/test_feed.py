"""Both ends of the feed, in one process, over real TLS."""

import asyncio
import contextlib
import random
import ssl
from datetime import UTC, datetime

import aiohttp
import pytest
from aiohttp import web

from e2e.harness.processes import free_port
from phasegate_core import feed as wire
from phasegate_core.snapshot import Host, Snapshot, Update
from phasegate_operator.credentials.authority import Authority
from phasegate_operator.credentials.tls import ServerTls
from phasegate_operator.feed import server as operator_feed
from phasegate_proxy.processes.feed import Feed


class Site:
    def __init__(self, folder):
        self.folder, self.port = folder, free_port()
        self.url = f"https://127.0.0.1:{self.port}"
        self.server = operator_feed.FeedServer(holds_lease=lambda: True)
        self.tls = ServerTls([wire.OPERATOR_NAME], verify_clients=True)
        self.new_authority()
        self.snapshot, self.received = Snapshot(), []
        self.keeping_up = asyncio.Event()
        self.keeping_up.set()
        self.tasks = []

    def new_authority(self):
        self.authority = Authority({}, datetime.now(UTC))
        self.tls.renew(self.authority)
        self.save(self.authority.issue_client())

    def save(self, pair):
        (self.folder / "ca.crt").write_bytes(self.authority.bundle)
        (self.folder / "tls.crt").write_bytes(pair.certificate_pem)
        (self.folder / "tls.key").write_bytes(pair.key_pem)

    def client_context(self, identified=True):
        context = ssl.create_default_context(cadata=self.authority.bundle.decode())
        if identified:
            context.load_cert_chain(self.folder / "tls.crt", self.folder / "tls.key")
        return context

    async def dial(self, context):
        async with aiohttp.ClientSession() as session:
            url = f"{self.url}{wire.PATH}?term=0&version=0"
            socket = await session.ws_connect(url, ssl=context, server_hostname=wire.OPERATOR_NAME)
            return wire.decode_delivery(await socket.receive_bytes())

    def follow(self, url=None):
        async def apply(update):
            self.received.append(update)
            await self.keeping_up.wait()
            self.snapshot.apply(update)

        self.tasks.append(asyncio.create_task(Feed(url or self.url, self.folder)(apply)))

    def publish(self, term=1, full=False, **owners):
        hosts = {name: owner and Host(owner=owner) for name, owner in owners.items()}
        self.server.publish(term, Update(full=full, hosts=hosts))

    async def settled(self):
        await until(lambda: self.server.acknowledged == self.server.version)
        return {name: host.owner for name, host in self.snapshot.hosts.items()}


async def until(check):
    async with asyncio.timeout(30):
        while not check():  # noqa: ASYNC110
            await asyncio.sleep(0.002)


@pytest.fixture
async def site(tmp_path):
    site = Site(tmp_path)
    application = web.Application()
    application.router.add_get(wire.PATH, site.server.handle)
    runner = web.AppRunner(application, shutdown_timeout=0.1)
    await runner.setup()
    await web.TCPSite(
        runner, "127.0.0.1", site.port, ssl_context=site.tls.listening_context
    ).start()
    yield site
    for task in site.tasks:
        task.cancel()
        with contextlib.suppress(asyncio.CancelledError):
            await task
    await runner.cleanup()


async def test_one_snapshot_then_only_what_changed(site):
    site.publish(full=True, a="x", b="x")
    site.follow()
    await site.settled()
    site.publish(a="x")
    site.publish(a="x", b=None, c="y")
    assert await site.settled() == {"a": "x", "c": "y"}
    assert [(each.full, each.version, set(each.hosts)) for each in site.received] == [
        (True, 1, {"a", "b"}),
        (False, 2, {"b", "c"}),
    ]


async def test_a_slow_proxy_gets_one_merged_delta(site):
    site.keeping_up.clear()
    site.publish(full=True, a="x")
    site.follow()
    await until(lambda: site.received)
    for number in range(1000):
        site.publish(a=str(number), b="x" if number % 2 == 0 else None)
    assert site.server.acknowledged == 0
    site.keeping_up.set()
    assert await site.settled() == {"a": "999"}
    assert len(site.received) == 2


async def test_a_proxy_that_acknowledges_nothing_is_dropped(site, monkeypatch, caplog):
    monkeypatch.setattr(operator_feed, "_ACKNOWLEDGE_SECONDS", 0.05)
    site.keeping_up.clear()
    site.publish(full=True, a="x")
    site.follow()
    await until(lambda: "acknowledges nothing" in caplog.text)
    assert site.server.proxies == 0
    site.publish(b="x")
    site.keeping_up.set()
    assert await site.settled() == {"a": "x", "b": "x"}


async def test_the_proxy_ends_at_the_truth_through_changes_of_leader(site):
    chance, truth, term = random.Random(7), {}, 1
    site.publish(full=True)
    site.follow()
    for _ in range(300):
        name, owner = chance.choice("abcde"), chance.choice([None, "x", "y"])
        truth = {key: value for key, value in (truth | {name: owner}).items() if value}
        if chance.random() < 0.03:
            term += 1
            site.publish(term, full=True, **truth)
        else:
            site.publish(term, **{name: owner})
        if chance.random() < 0.1:
            assert await site.settled() == truth
        await asyncio.sleep(0)
    assert await site.settled() == truth


async def test_the_proxy_never_steps_back(site, caplog):
    site.publish(term=5, full=True, a="new")
    site.follow()
    await site.settled()
    site.publish(term=4, full=True, a="old")
    await until(lambda: "older configuration" in caplog.text)
    assert len(site.received) == 1


async def test_only_a_current_proxy_certificate_is_let_in(site):
    site.publish(full=True, a="x")
    assert set((await site.dial(site.client_context())).update.hosts) == {"a"}

    superseded = site.authority.issue_client()
    site.new_authority()
    assert await site.dial(site.client_context())
    refused = [site.client_context(identified=False)]
    for pair in (superseded, site.authority.issue_server([wire.OPERATOR_NAME])):
        site.save(pair)
        refused.append(site.client_context())
    for context in refused:
        with pytest.raises(aiohttp.ClientError):
            await site.dial(context)


async def test_a_wrong_port_is_reported_once(site, caplog):
    site.follow(f"https://127.0.0.1:{free_port()}")
    await until(lambda: caplog.messages)
    await asyncio.sleep(1.1)
    (message,) = caplog.messages
    assert "nothing accepts connections there" in message


@pytest.mark.parametrize(
    "url", ["127.0.0.1:9443", "http://127.0.0.1:9443", "https://", "https://a:port", "https://a/b"]
)
def test_a_malformed_url_is_refused(url):
    with pytest.raises(ValueError, match="such as https://"):
        Feed(url, None)

"""Scripts in one gateway with four workers."""

import itertools
import os
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from e2e.cluster.traffic import steadily
from e2e.harness.backends import Echo
from e2e.harness.gateway import Gateway
from e2e.harness.manifests import HOST, ingress, policy, scripts, service
from e2e.harness.processes import free_port, wait_until
from e2e.observability.tools import Scrape

WORKERS = 4

SCRIPTS = {
    "count": """
        import os
        def content(ctx):
            counters = ctx.shared("counters")
            key, times = ctx.request.query["key"], int(ctx.request.query.get("times", 0))
            sums = [counters.incr(key) for _ in range(times)]
            return ctx.respond(json={"pid": os.getpid(), "sums": sums, "total": counters.get(key)})
        LOOP_BUDGET = 3
        """,
    "spin": """
        import os
        def init(worker):
            global spin
            def spin():
                while True:
                    worker.shared("counters", "demo").incr("spins")
        def content(ctx):
            ctx.shared("counters").set("spinner", os.getpid())
            spin()
        LOOP_BUDGET = 3
        """,
    "rogue": """
        import asyncio, re, threading, time
        def raises():
            raise RuntimeError("on purpose")
        def loops():
            while True: pass
        def sleeps():
            getattr(time, "sleep")(3600)
        def backtracks():
            re.match("(a+)+$", "a" * 99 + "b")
        def swallows():
            while True:
                try:
                    sleeps()
                except:
                    pass
        def calls_a_library():
            threading.Event().wait()
        async def in_a_task():
            await asyncio.sleep(0)
            loops()
        async def access(ctx):
            if ctx.request.query["how"] == "in_a_task":
                await asyncio.gather(in_a_task())
            globals()[ctx.request.query["how"]]()
        """,
    "patient": """
        import time
        async def access(ctx):
            until = time.thread_time() + 0.2
            while time.thread_time() < until:
                await ctx.sleep(0)
        """,
    "nap": "async def access(ctx): await ctx.sleep(3600)",
    "call": """
        import asyncio
        from phasegate import HttpError
        async def content(ctx):
            url, query = ctx.request.query["url"], ctx.request.query
            async def one(n):
                bounds = {name: float(query.get(name, 999)) for name in ("timeout", "limit")}
                async with ctx.http.post(url, params={"n": n}, json=[n], **bounds) as reply:
                    return await reply.json()
            try:
                replies = await asyncio.gather(*map(one, range(int(query.get("calls", 1)))))
            except HttpError as error:
                return ctx.deny(error.status, str(error))
            return ctx.respond(json=replies)
        """,
}


def manifests(echo, **edits):
    def located(name, source):
        step = {"script": {"name": name}}
        steps = {"content": step} if "def content" in source else {"access": [step]}
        return ingress(name, f"{name}.test"), policy(name, name, **steps)

    locations = itertools.starmap(located, SCRIPTS.items())
    return [ingress(), service("web", echo), scripts(**SCRIPTS | edits), *locations]


@pytest.fixture(scope="module")
def web():
    with Echo() as echo:
        yield echo


@pytest.fixture(scope="module")
def gateway(tmp_path_factory, web):
    with Gateway(tmp_path_factory.mktemp("scripts"), manifests(web), workers=WORKERS) as gateway:
        yield gateway.wait_ready()


@pytest.fixture
def wires(gateway, own):
    """One connection to each worker, by its pid."""
    found = {}
    while len(found) < WORKERS:
        wire = own(gateway.connect())
        found[wire.request("/?key=none", "count.test").json()["pid"]] = wire
    return found


def test_four_workers_lose_none_of_100000_increments(wires):
    def count(wire):
        replies = [wire.request("/?key=all&times=500", "count.test") for _ in range(50)]
        return [total for reply in replies for total in reply.json()["sums"]]

    with ThreadPoolExecutor(WORKERS) as threads:
        seen = list(threads.map(count, wires.values()))
    assert sorted(itertools.chain(*seen)) == list(range(1, 100_001))
    assert all(sums[-1] - sums[0] >= len(sums) for sums in seen)  # they did take turns


def test_other_locations_fail_no_request_while_a_script_misbehaves(gateway, wires, own):
    places = {
        "raises": "line 3, from rogue.py line 24: RuntimeError: on purpose",
        "loops": "line 5, from rogue.py line 24: Overrun: held the event loop for more than 50 ms",
        "sleeps": "line 7, from rogue.py line 24: Overrun",
        "backtracks": "line 9, from rogue.py line 24: Overrun",
        "swallows": "line 14, from rogue.py line 24: Overrun",
        "calls_a_library": "line 17, from rogue.py line 24: Overrun",
        "in_a_task": "line 5, from rogue.py line 20, from rogue.py line 23: Overrun",
    }
    done = threading.Event()

    def misbehave(how):
        with gateway.connect() as wire:
            headers = {"X-Request-ID": how}
            return {
                wire.request(f"/?how={how}", "rogue.test", headers=headers).status for _ in "ab"
            }

    def behave(wire):
        statuses = {wire.request("/", HOST).status}
        while not done.is_set():
            statuses.add(wire.request("/", HOST).status)
        return statuses

    for _ in range(20):
        own(gateway.connect()).send(b"GET / HTTP/1.1\r\nHost: nap.test\r\n\r\n")
    with ThreadPoolExecutor(32) as threads:
        neighbours = [threads.submit(behave, wire) for wire in wires.values()]
        try:
            assert list(threads.map(misbehave, [*places] * 3)) == [{500}] * 3 * len(places)
        finally:
            done.set()
    assert [each.result() for each in neighbours] == [{200}] * WORKERS
    for how, place in places.items():
        assert (
            f"script rogue, request {how}: access failed: rogue.py {place}"
            in gateway.process.output()
        )
    metrics = Scrape(gateway)
    assert metrics.sum("script_errors_total", script="rogue", phase="access") == 6 * len(places)
    assert metrics.sum("worker_restarts_total") == 0


def test_a_script_that_yields_may_work_for_longer_than_the_budget(gateway):
    assert gateway.request("/", "patient.test").status == 200


def test_calls_are_pooled_and_capped_for_each_request(gateway, own):
    arrived, release = threading.Semaphore(0), threading.Event()

    def answer(wire, request):
        arrived.release()
        release.wait(30)
        wire.respond(200, body=request.body)

    prices = own(Echo(answer=answer))
    with ThreadPoolExecutor(1) as threads:
        asked = threads.submit(
            gateway.request, f"/?calls=30&url=http://{prices.address}", "call.test"
        )
        assert all(arrived.acquire(timeout=30) for _ in range(8))
        release.set()
        assert asked.result().json() == [[n] for n in range(30)]
    assert prices.connections == 8
    assert {request.target for request in prices.requests} == {f"/?n={n}" for n in range(30)}


def test_a_failed_call_can_be_caught_and_keeps_no_connection(gateway, backend, web):
    def call(query):
        return gateway.request(f"/?{query}", "call.test")

    assert call(f"url=http://127.0.0.1:{free_port()}").status == 502
    assert b"larger than 5" in call(f"limit=5&url=http://{web.address}").body
    assert call(f"timeout=0.5&url=http://{backend.address}").status == 504
    backend.accept().read_to_end()
    with gateway.connect() as wire:
        wire.send(
            f"GET /?url=http://{backend.address} HTTP/1.1\r\nHost: call.test\r\n\r\n".encode()
        )
        (called := backend.accept()).read_message()
    assert called.read_to_end() == b""


def test_an_edit_swaps_a_script_without_dropping_a_request_or_a_count(gateway, web):
    total = gateway.request("/?key=kept&times=3", "count.test").json()["total"]
    edited = SCRIPTS["count"].replace('"pid"', '"edited": True, "pid"')
    with steadily(200, gateway, host="count.test", target="/?key=other"):
        for source in (edited, edited + "(", edited + "import no_such_package"):
            gateway.apply(manifests(web, count=source))
            reply = gateway.request("/?key=kept", "count.test").json()
            assert (reply["edited"], reply["total"]) == (True, total)
    assert Scrape(gateway).sum("script_load_failed", script="count") == 1


def test_a_dictionary_survives_a_worker_killed_while_it_writes(gateway, wires):
    first, second, *_ = wires.values()

    def read(key, times=0):
        return second.request(f"/?key={key}&times={times}", "count.test").json()["total"]

    first.send(b"GET / HTTP/1.1\r\nHost: spin.test\r\n\r\n")
    before = wait_until(lambda: read("spins"))
    pid = read("spinner")
    assert pid in wires
    os.kill(pid, signal.SIGKILL)
    assert read("spins", 1) > before
    gateway.process.wait_until(lambda: "starting another" in gateway.process.output())
    gateway.wait_ready()
    assert {gateway.request("/?key=spins", "count.test").json()["total"] for _ in range(20)} == {
        read("spins")
    }

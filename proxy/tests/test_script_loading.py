"""Loading, swapping and timers."""

import asyncio

import pytest
from memory_proxy import HOST, OK, app

from e2e.harness.manifests import policy, scripts
from e2e.harness.wire import head

STEP = {"script": {"name": "hook"}}


def answering(text, *lines):
    return "\n".join([*lines, f"def content(ctx): return ctx.respond(json={text})"])


def serving(source, **modules):
    return app(scripts(hook=source, **modules), policy(content=STEP))


def wait_for(proxy, wanted):
    for _ in range(3000):
        if proxy.fetch().json() == wanted:
            return
        proxy.loop.run_until_complete(asyncio.sleep(0.005))
    raise AssertionError(f"never got {wanted}")


def test_a_request_in_flight_finishes_on_the_old_revision(start):
    def revision(name):
        source = f"def response(ctx): ctx.response.headers['x-revision'] = '{name}'"
        return app(scripts(hook=source), policy(response=[STEP]))

    proxy = start(revision("old"))
    client = proxy.connect().send(head("GET / HTTP/1.1", HOST))
    backend = proxy.asked()
    backend.take()
    proxy.apply(revision("new"))
    assert proxy.fetch().header("x-revision") == "new"
    backend.send(OK)
    assert client.message().header("x-revision") == "old"


def test_an_edit_reloads_only_what_imports_it_and_keeps_dictionaries(start):
    source = answering(
        "[next(util.numbers), ctx.shared('d').incr('n'), starts]",
        "import util",
        "async def init(worker): global starts; starts = worker.shared('d').incr('starts')",
    )
    util = "import itertools\nnumbers = itertools.count()"
    proxy = start(serving(source, util=util))
    assert proxy.fetch().json() == [0, 1, 1]
    proxy.apply(serving(source, util=util, other="def log(ctx): pass"))
    assert proxy.fetch().json() == [1, 2, 1]
    proxy.apply(serving(source + " # edited", util=util))
    assert proxy.fetch().json() == [2, 3, 2]
    proxy.apply(serving(source + " # edited", util=util + " # edited"))
    assert proxy.fetch().json() == [0, 4, 3]


def test_a_script_is_an_ordinary_module(start):
    source = """
        from __future__ import annotations
        import dataclasses, datetime, json, jwt
        @dataclasses.dataclass
        class Day:
            number: int
        def content(ctx):
            from util import parse
            return ctx.respond(200, json.dumps([Day(parse("2030-01-31").day).number, jwt.NAME]))
        """
    util = (
        "from datetime import datetime\ndef parse(text): return datetime.strptime(text, '%Y-%m-%d')"
    )
    library = "import jwt\nNAME = jwt.encode.__name__"
    proxy = start(serving(source, util=util, json="def log(ctx): pass", jwt=library))
    assert proxy.fetch().json() == [31, "encode"]


def test_an_async_hook_that_was_wrapped_runs_as_wrapped(start):
    source = """
        async def content(ctx): return ctx.respond(json=ctx.vars["by"])
        def wrapping(hook):
            async def content(ctx):
                ctx.vars["by"] = "wrapper"
                return await hook(ctx)
            return content
        content = wrapping(content)
        """
    assert start(serving(source)).fetch().json() == "wrapper"


def test_a_revision_that_does_not_load_leaves_the_last_good_one_also_in_a_new_worker(start, caplog):
    proxy = start(serving(answering(1)))
    proxy.apply(serving(answering(2, "import no_such_package")))
    proxy.apply(serving(answering(3, "def init(worker): raise SystemExit")))
    assert proxy.fetch().json() == 1
    assert "init failed: hook.py line 1: ModuleNotFoundError" in caplog.text
    failed = [s.labels for s in proxy.scripts.samples() if "failed" in s.metric.name and s.value]
    assert failed == [("hook",)]

    newcomer = start()
    newcomer.loop.run_until_complete(newcomer.scripts.apply(proxy.configuration.snapshot.whole()))
    assert newcomer.fetch().json() == 1


def test_a_script_that_has_never_loaded_closes_its_locations_until_it_does(start, monkeypatch):
    monkeypatch.setattr("phasegate_proxy.scripts.host.FIRST_RETRY", 0.001)
    monkeypatch.setattr("phasegate_proxy.scripts.host.LAST_RETRY", 0.001)
    monkeypatch.delenv("SCRIPT_READY", raising=False)
    proxy = start(
        serving(answering(1, "import os", "def init(worker): os.environ['SCRIPT_READY']"))
    )
    assert proxy.fetch().status == 503
    monkeypatch.setenv("SCRIPT_READY", "1")
    while proxy.fetch().status == 503:
        proxy.loop.run_until_complete(asyncio.sleep(0.005))
    assert proxy.fetch().json() == 1


def test_a_log_script_that_does_not_load_closes_nothing(start):
    source = "import no_such_package\ndef log(ctx): pass"
    proxy = start(app(scripts(hook=source), policy(log=[STEP])))
    assert proxy.fetch().status == 200


def test_a_timer_outlives_its_errors_and_ends_with_its_revision(start, caplog):
    def revision(key):
        return serving(
            answering(
                "sorted(key for key, n in ctx.shared('ticks').items().items() if n >= 3)",
                "async def tick(worker):",
                f"    1 / (worker.shared('ticks', 'demo').incr('{key}') - 1)",
                "def init(worker):",
                "    worker.shared('ticks', 'demo').delete('old')",
                "    worker.every(0.001, tick)",
            )
        )

    proxy = start(revision("old"))
    wait_for(proxy, ["old"])
    assert "script hook: timer failed: hook.py line 2: ZeroDivisionError" in caplog.text
    proxy.apply(revision("new"))
    wait_for(proxy, ["new"])


@pytest.mark.parametrize("seconds", ["'5'", "None", "float('nan')", "float('inf')"])
@pytest.mark.parametrize("timer", ["after", "every"])
def test_a_timer_with_no_usable_time_fails_where_it_is_set(start, caplog, timer, seconds):
    source = f"def init(worker): worker.{timer}({seconds}, print)\ndef access(ctx): pass"
    assert start(app(scripts(hook=source), policy(access=[STEP]))).fetch().status == 503
    assert "hook.py line 1: ValueError: a timer's pause must be" in caplog.text

"""What script authors work with: the test kit, and the types that their editors read."""

import re
import textwrap

import pytest

from phasegate import PhaseError
from phasegate.testing import Answer, Script

SOURCE = """
from util import normal

async def refresh(worker):
    global plans
    plans = await (await worker.http.get("http://plans/all", params={"v": 2})).json()

async def init(worker):
    await refresh(worker)
    worker.every(60, refresh)

def rewrite(ctx):
    if ctx.shared("features").get("v2"):
        ctx.request.path = "/v2" + ctx.request.path

async def access(ctx):
    plan = plans.get(normal(ctx.claims["sub"]))
    if plan is None:
        return ctx.deny(403, "no plan")
    if ctx.shared("uses").incr(plan, ttl=10) > ctx.params["most"]:
        return ctx.deny(429)
    ctx.vars["plan"] = ctx.request.headers["x-plan"] = plan

def log(ctx):
    ctx.log_field("status", ctx.response.status)
    if "late" in ctx.request.query:
        ctx.respond(200)
"""
ANN = {"claims": {"sub": "Ann"}}


@pytest.fixture
def script(tmp_path):
    (tmp_path / "plans.py").write_text(SOURCE)
    (tmp_path / "util.py").write_text("normal = str.lower")
    with Script(tmp_path / "plans.py", params={"most": 1}) as script:
        script.http["http://plans/all"] = Answer(json={"ann": "gold"})
        yield script


def test_a_request_goes_through_every_hook(script):
    script.backend = lambda sent: Answer(201, sent.body.upper())
    script.switch("features", "v2", True)
    result = script.request("/a?b=c", method="POST", body="hi", **ANN)
    assert (result.status, result.text, result.vars) == (201, "HI", {"plan": "gold"})
    assert (result.forwarded.target, result.forwarded.headers["X-Plan"]) == ("/v2/a?b=c", "gold")
    assert result.log_fields == {"status": 201}
    refused = script.request(claims={"sub": "bob"})
    assert (refused.status, refused.forwarded) == (403, None)


def test_time_passes_only_when_the_test_says(script):
    assert [script.request(**ANN).status for _ in range(2)] == [200, 429]
    assert script.shared("uses").get("gold") == 2
    script.http["http://plans/all"] = Answer(json={})
    script.advance(10)
    assert script.request(**ANN).status == 200
    script.advance(110)
    assert script.module.plans == {}
    assert [call.target for call in script.calls] == ["http://plans/all?v=2"] * 3


def test_mistakes_reach_the_test(script, tmp_path):
    with pytest.raises(PhaseError, match="the log phase cannot"):
        script.request("/?late", **ANN)
    script.http.clear()
    with pytest.raises(BaseException, match="the script called http://plans/all"):
        script.advance(60)
    (tmp_path / "slow.py").write_text("import time\ndef log(ctx): time.sleep(1)")
    with pytest.raises(ValueError, match=r"slow\.py: line 2: time\.sleep blocks"):
        Script(tmp_path / "slow.py")


TYPED = """
import asyncio
from phasegate import *

def init(worker: Worker) -> None:
    worker.every(1, lambda: worker.shared("d").incr("n", 0.5))

def rewrite(ctx: RewriteContext) -> Reply | None:
    ctx.request.path = ctx.request.query.pop("to", "/")
    ctx.respond(200)  # refused
    return ctx.redirect('/')

async def access(ctx: AccessContext) -> Reply | None:
    ctx.claims = {"sub": ctx.request.headers["x-user"]}
    ctx.request.headers["x-n"] = await ctx.cluster("d").incr("n", ttl=1)
    one, _ = await asyncio.gather(ctx.http.get("u"), ctx.http.post("u", json=1))
    ctx.request.path = "/"  # refused
    await ctx.backend.fetch()  # refused
    return ctx.deny(one.status)

def response(ctx: ResponseContext) -> None:
    ctx.response.status = 200
    ctx.request.headers["a"] = "b"  # refused

def log(ctx: LogContext) -> None:
    ctx.response.status = 200  # refused
    ctx.claims = {}  # refused
    ctx.deny()  # refused
"""


def test_mypy_knows_each_phases_powers(tmp_path, pytestconfig):
    from mypy import api

    (tmp_path / "typed.py").write_text(textwrap.dedent(TYPED))
    settings = pytestconfig.rootpath / "pyproject.toml"
    report, *_ = api.run([f"--config-file={settings}", str(tmp_path / "typed.py")])
    refused = [n for n, line in enumerate(TYPED.split("\n"), 1) if line.endswith("# refused")]
    assert list(map(int, re.findall(r"typed\.py:(\d+): error", report))) == refused, report

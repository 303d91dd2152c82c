"""What is refused, and what is learnt, before any script runs."""

import textwrap

import pytest

from phasegate_core.scripts import Bundle


def bundle(**modules):
    return Bundle("scripts", {n: textwrap.dedent(text).encode() for n, text in modules.items()})


def mistakes(source, **helpers):
    return [str(mistake) for mistake in bundle(hook=source, **helpers).mistakes]


@pytest.mark.parametrize(
    ("setup", "call", "remedy"),
    [
        ("import time", "time.sleep(1)", "ctx.sleep"),
        ("import time as t", "t.sleep(1)", "ctx.sleep"),
        ("from time import sleep as nap", "nap(1)", "ctx.sleep"),
        ("import time; nap = time.sleep", "nap(1)", "ctx.sleep"),
        ("pass", "open('f').read()", "in `init`"),
        ("from pathlib import Path", "(Path('/etc') / 'f').read_text()", "in `init`"),
        ("import pathlib; FILE = pathlib.Path('f')", "FILE.read_bytes()", "in `init`"),
        ("import socket", "socket.create_connection(('h', 1))", "ctx.http"),
        ("import socket", "socket.socket()", "ctx.http"),
        ("import socket; s = socket.socket()", "s.recv(1)", "ctx.http"),
        ("import subprocess", "subprocess.run(['ls'])", "in `init`"),
        ("import os", "os.system('ls')", "in `init`"),
        ("import requests", "requests.get('u').json()", "ctx.http.get"),
        ("import requests; session = requests.Session()", "session.post('u')", "ctx.http.get"),
        ("import urllib.request", "urllib.request.urlopen('u')", "ctx.http.get"),
        ("from urllib import request", "request.urlopen('u')", "ctx.http.get"),
        ("import httpx", "httpx.get('u')", "ctx.http.get"),
        ("import sys", "sys.exit(1)", "return or raise"),
    ],
)
def test_a_blocking_call_is_refused_with_line_and_remedy_except_at_load(setup, call, remedy):
    (mistake,) = mistakes(f"{setup}\nasync def access(ctx):\n    {call}")
    assert mistake.startswith("line 3: ") and remedy in mistake
    assert not mistakes(f"{setup}\n{call}\ndef init(worker):\n    {call}")


LOAD = "import asyncio\ndef load(): return open('f').read()\n"


@pytest.mark.parametrize(
    "use",
    [
        "DATA = load()",
        "def outer(): load()\ndef init(worker): outer()",
        "class Table:\n def __init__(self): load()\ndef init(worker): Table()",
        "async def access(ctx): await asyncio.to_thread(load)",
        "async def access(ctx): await asyncio.to_thread(lambda: load())",
    ],
)
def test_a_function_may_block_if_it_never_runs_on_the_loop(use):
    assert not mistakes(LOAD + use)


@pytest.mark.parametrize(
    "use",
    [
        "def init(worker): load()\ndef access(ctx): load()",
        "def init(worker): worker.every(1, load)",
        "def init(worker): worker.every(1, lambda: load())",
        "def init(worker):\n def job(): load()\n job()\n worker.every(1, job)",
        "TABLE = {'a': load}\ndef access(ctx): TABLE['a']()",
        "async def access(ctx): await asyncio.to_thread(load())",
    ],
)
def test_a_function_may_not_block_if_it_can(use):
    assert [each[:12] for each in mistakes(LOAD + use)] == ["line 2: open"]


def test_names_that_only_look_like_blocking_calls_pass():
    source = """
        from asyncio import sleep
        import httpx, os
        async def access(ctx):
            requests = {}
            requests.get("a")
            await sleep(1)
            await httpx.AsyncClient().get(os.environ.get("URL"))
            def open(door): pass
            open(1)
        """
    assert not mistakes(source)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("def access(ctx)\n pass", "line 1: expected ':'"),
        ("def access(ctx):\n await ctx.sleep(1)", "line 2: 'await' outside async function"),
        ("def access(ctx):\n return cxt.deny()", "line 2: cxt is not defined"),
        ("def acess(ctx): pass", "line 1: nothing calls acess; did you mean the hook access?"),
        ("def access(): pass", "line 1: a hook takes one argument: def access(ctx)"),
        ("from . import util", "line 1: a ConfigMap is not a package; write `import util`"),
        ("x = 1\n" * 50_000, "a module may have at most 262144 bytes"),
        ("x = 1" + "+1" * 100_000, "is nested too deeply for Python"),
    ],
    ids=lambda text: text[:20],
)
def test_a_typo_is_named(source, message):
    assert mistakes(source) == [message]


def test_a_file_as_windows_saves_it_is_the_same_script():
    assert not mistakes("\ufeffdef access(ctx):\r\n    pass\r\n")


def test_a_helpers_mistake_stops_only_the_scripts_that_import_it():
    found = bundle(
        a="import util\ndef log(ctx): pass", b="def log(ctx): pass", util="def f(): input()"
    )
    assert found.scripts["a"].module == "util"
    assert list(found.scripts["b"].hooks) == ["log"]


def test_a_digest_covers_a_module_and_its_imports_only():
    def digests(**changes):
        modules = {"a": "import util\ndef log(ctx): pass", "b": "def log(ctx): pass", "util": ""}
        scripts = bundle(**modules | changes).scripts
        return [scripts[name].modules[name] for name in "ab"]

    (a, b), (new_a, new_b) = digests(), digests(util="x = 1")
    assert a != new_a and b == new_b


@pytest.mark.parametrize(
    ("body", "headers"),
    [
        ("ctx.request.headers['X-User'] = 'a'", ["x-user"]),
        ("ctx.request.headers[NAME] = 'a'", ["x-named"]),
        ("ctx.request.headers[util.ROLE] = 'a'", ["x-role"]),
        ("h = ctx.request.headers; h.update({'a': '1'}, b='2')", ["a", "b"]),
        ("r = ctx.request; r.headers['a'] = '1'", ["a"]),
        ("ctx.request.headers[ctx.params['Name']] = 'a'", ["{Name}"]),
        ("util.put(ctx, 'a'); util.put(ctx, name='b')", ["a", "b"]),
        ("for n, v in {'a': 'x', 'b': 'y'}.items(): ctx.request.headers[n] = v", ["a", "b"]),
        ("ctx.request.headers.update([('a', 'x')])", ["a"]),
        ("fields = {}; fields['a'] = '1'; util.stamp({})", []),
        ("util.sign(ctx.request)", ["x-signed"]),
        ("util.stamp(ctx.request.headers)", ["x-stamp"]),
        ("ctx.request.headers['a'] = '1'\n ctx.logger.info(ctx.request.headers['a'])", ["a"]),
        ("ctx.request.headers['a'] = ctx.request.headers['A'].upper()", []),
        ("if 'a' not in ctx.request.headers:\n  ctx.request.headers['a'] = '1'", []),
        ("ctx.request.headers.add('via', 'us'); ctx.response_headers['b'] = '1'", []),
    ],
)
def test_the_headers_that_a_hook_sets_are_found(body, headers):
    found = bundle(
        hook=f"import util\nNAME = 'X-Named'\ndef access(ctx):\n {body}",
        util="""
            def put(ctx, name): ctx.request.headers[name] = "1"
            ROLE = "x-role"
            def sign(message): message.headers["x-signed"] = "1"
            def stamp(fields): fields["x-stamp"] = "1"
            """,
    )
    assert list(found.scripts["hook"].hooks["access"]) == headers


def test_headers_are_followed_through_any_number_of_functions():
    chain = "".join(f"def f{n}(h):\n h['a{n}'] = 1\n f{n + 1}(h)\n" for n in range(1000))
    source = f"{chain}def f1000(h): pass\ndef access(ctx): f0(ctx.request.headers)"
    assert len(bundle(hook=source).scripts["hook"].hooks["access"]) == 1000


CHECKS = "import asyncio, util\nfrom util import known\nasync def check(ctx): pass\n"
UTIL = "async def known(ctx): pass"


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("check(ctx)", "check() does nothing without `await`"),
        ("if not util.known(ctx): return ctx.deny()", "known() does nothing"),
        ("if ctx.claims and known(ctx): return", "known() does nothing"),
        ("ok = check(ctx)\n if not ok: return ctx.deny()", "check() does nothing"),
        ("if not ctx.cluster('seen').add('a', 1, 60): return ctx.deny()", "add() does nothing"),
        ("if ctx.request.body() == b'': return ctx.deny()", "body() does nothing"),
        ("ctx.sleep(1)", "sleep() does nothing"),
        ("ctx.http.post('http://audit')", "post() does nothing"),
        ("await ctx.backend.fetch(f'/users?id={ctx.claims}')", "as `query={...}`"),
        ("ctx.request.path = '/index.php?p=' + ctx.request.path", "`ctx.request.query`"),
    ],
)
def test_code_that_cannot_do_what_it_says_is_refused(body, message):
    (mistake,) = mistakes(f"{CHECKS}async def access(ctx):\n {body}", util=UTIL)
    assert mistake.startswith("line 5: ") and message in mistake


@pytest.mark.parametrize(
    "body",
    [
        "return ctx.claims and check(ctx)",
        "if not await check(ctx): return ctx.deny()",
        "call = check(ctx)\n if call: await call",
        "call = check(ctx)\n async def later(): await call",
        "await asyncio.gather(check(ctx), ctx.sleep(1))",
        "async with ctx.http.get('http://a?b') as reply: pass",
        "await ctx.backend.fetch(ctx.request.target.partition('?')[0])",
    ],
)
def test_an_await_may_come_later(body):
    assert not mistakes(f"{CHECKS}async def access(ctx):\n {body}", util=UTIL)


@pytest.mark.parametrize(
    ("source", "is_hook"),
    [
        ("access = None", False),
        ("access = lambda ctx: None", True),
        ("access = None\ndef access(ctx): pass", True),
        ("access = None\ndef init(worker):\n global access\n access = print", True),
    ],
)
def test_a_constant_is_no_hook(source, is_hook):
    assert (
        "access" in bundle(hook=f"{source}\ndef log(ctx): pass").scripts["hook"].hooks
    ) == is_hook

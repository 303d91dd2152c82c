"""Unit tests for scripts: the real contexts and checks, with no proxy, network or cluster.

def test_a_key_is_required():
    with Script("scripts/audit.py") as audit:
        assert audit.request("/").status == 403
"""

import asyncio
import heapq
import itertools
import tempfile
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack
from copy import copy
from inspect import isawaitable
from pathlib import Path
from time import monotonic
from typing import Any, NoReturn, Self
from urllib.parse import quote

import msgspec
from msgspec import Struct

from phasegate_core.paths import read_path
from phasegate_core.scripts import Bundle, Mistake
from phasegate_core.snapshot import Switch
from phasegate_core.spec.fields import PHASES, Phase
from phasegate_core.switches import Switches
from phasegate_operator.files.manifests import read_manifests
from phasegate_proxy import fields, outbound
from phasegate_proxy.request import Reply, Request
from phasegate_proxy.scripts.contexts import ScriptStep
from phasegate_proxy.scripts.dictionaries import Dictionaries, SharedDict
from phasegate_proxy.scripts.facilities import Facilities
from phasegate_proxy.scripts.headers import JSON, GivenHeaders, Headers, block_of, with_type
from phasegate_proxy.scripts.hook import Hook
from phasegate_proxy.scripts.loader import Loader
from phasegate_proxy.scripts.messages import VISIBLE_ASCII, set_body
from phasegate_proxy.scripts.program import Program
from phasegate_proxy.scripts.values import Vars, frozen
from phasegate_proxy.scripts.worker import Worker

__all__ = ["Answer", "Result", "Script", "Sent"]


class Answer:
    """What a backend or a service says."""

    def __init__(
        self,
        status: int = 200,
        body: bytes | str = b"",
        headers: GivenHeaders | None = None,
        *,
        json: Any = None,
    ) -> None:
        block, data = block_of(headers), body.encode() if isinstance(body, str) else body
        if json is not None:
            block, data = with_type(block, JSON), msgspec.json.encode(json)
        self._answer = outbound.Answer(status, block, data)


class _Message(Struct, frozen=True):
    headers: Headers
    body: bytes

    @property
    def text(self) -> str:
        return self.body.decode()

    def json(self) -> Any:
        return msgspec.json.decode(self.body)


class Sent(_Message, frozen=True):
    """A request to the backend, or a call through `ctx.http`."""

    method: str
    target: str
    """The path and query, or the whole URL."""


class Result(_Message, frozen=True):
    """What the client gets, and what happened on the way."""

    status: int
    forwarded: Sent | None
    """The last request that the location's backend got."""
    vars: dict[str, Any]
    claims: Mapping[str, Any]
    log_fields: dict[str, Any]


Responder = Answer | Exception | Callable[[Sent], Answer]
"""An exception, such as `HttpError("refused")`, is raised in the script."""


class Script:
    """A script, loaded and initialised at its first use. Whatever it raises reaches the test.

    `path` is a .py file, whose neighbours are its helpers, or manifests that hold script `name`.
    """

    def __init__(
        self, path: str | Path, name: str | None = None, params: Mapping[str, Any] | None = None
    ) -> None:
        self.params = dict(params or {})
        self.backend: Responder = Answer()
        self.http: dict[str, Responder] = {}
        """By URL, with or without its query. Any other call fails the test."""
        self.calls: list[Sent] = []
        """Those made through `ctx.http` so far."""
        self._name = name or Path(path).stem
        self._bundle = Bundle(Path(path).parent.name, _modules(Path(path), self._name))
        revision = self._bundle.scripts.get(self._name)
        if revision is None:
            raise ValueError(f"{path} has no script {self._name} with a hook")
        if isinstance(revision, Mistake):
            raise ValueError(f"{revision.module}.py: {revision}")
        self._revision = revision
        self._stack, self._loader = ExitStack(), Loader()
        folder = self._stack.enter_context(tempfile.TemporaryDirectory(prefix="phasegate-test-"))
        self._now = 0.0
        self._switches: dict[str, dict[str, Switch]] = {}
        self._dictionaries = Dictionaries(folder, lambda: self._now, None)
        self._dictionaries.switches = Switches(self._switches, lambda: self._now)
        self._stack.callback(self._dictionaries.close)
        self._stack.callback(self._loader.keep_only, set())
        self._runner = self._stack.enter_context(asyncio.Runner())
        self._facilities = _Facilities(self._dictionaries, _Services(self), self._fetch)
        self._worker = _Worker(self._name, "phasegate", self._facilities)
        self._program: Program | None = None
        self._forwarded: Sent | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    @property
    def module(self) -> Any:
        """The script's globals."""
        return self._started().module

    def shared(self, name: str, namespace: str = "default") -> SharedDict:
        """The dictionary that hooks have as `ctx.shared(name)`."""
        return self._worker.shared(name, namespace)

    def switch(
        self, dictionary: str, key: str, value: bool | float | str, ttl: float | None = None
    ) -> None:
        """As `phasegate dict set` does."""
        switch = Switch(value=value, expires=ttl and self._now + ttl)
        self._switches.setdefault(dictionary, {})[key] = switch

    def advance(self, seconds: float) -> None:
        """Pass time for TTLs and timers, which otherwise stands still."""
        self._started()
        end, timers = self._now + seconds, self._worker.timers
        while timers and timers[0][0] <= end:
            self._now, number, pause, job = heapq.heappop(timers)
            self._worker.now = self._now
            if pause:
                heapq.heappush(timers, (self._now + pause, number, pause, job))
            self._runner.run(_called(job))
        self._now = self._worker.now = end

    def request(
        self,
        target: str = "/",
        *,
        method: str = "GET",
        host: str = "example.com",
        headers: GivenHeaders | None = None,
        body: bytes | str | None = None,
        client_ip: str = "192.0.2.1",
        claims: Mapping[str, Any] | None = None,
        vars: Mapping[str, Any] | None = None,
        namespace: str = "default",
        phases: Iterable[Phase] = PHASES,
    ) -> Result:
        """Take one request through the script's hooks for `phases`."""
        program = self._started()
        hooks = {
            phase: program.hook(self._step(phase, namespace), [])
            for phase in phases
            if program.has_hook(phase)
        }
        raw, mark, query = quote(target, safe=VISIBLE_ASCII).encode().partition(b"?")
        path, sent = read_path(raw), block_of({"Host": host}) + block_of(headers)
        owned = {name for hook in hooks.values() for name in hook.owned_headers}
        request = Request(
            method=method.encode(),
            host=host,
            path=path,
            original_path=path,
            query=mark + query,
            headers=fields.remover(owned)(sent),
            received_headers=sent,
            client_ip=client_ip,
            scheme="http",
            id=b"test",
            started=monotonic(),
            claims=claims or {},
        )
        Vars(request, False).update(vars or {})
        if body is not None:
            set_body(request, body)
        return self._runner.run(self._exchange(request, hooks))

    def _started(self) -> Program:
        if self._program is None:
            parts = self._name, self._revision, self._bundle.sources, self._loader, self._worker
            self._program = self._runner.run(Program.start(*parts))
        return self._program

    def _step(self, phase: Phase, namespace: str) -> ScriptStep:
        return ScriptStep(
            script=self._name,
            phase=phase,
            namespace=namespace,
            platform=False,
            params=frozen(self.params),
            facilities=self._facilities,
        )

    async def _exchange(self, request: Request, hooks: Mapping[Phase, Hook]) -> Result:
        async def run(phase: Phase) -> Reply | None:
            hook = hooks.get(phase)
            reply: Reply | None = await _called(hook.run, request) if hook else None
            return reply

        self._forwarded = None
        reply = await run("rewrite") or await run("access") or await run("content")
        answer = reply or await self._fetch(request, 0)
        request.status = answer.status
        request.response_headers = answer.headers + request.added_response_headers
        await run("response")
        body = answer.body
        if reply and reply.stream:
            body = b"".join([piece async for piece in reply.stream])
        request.bytes_sent, request.ended = len(body), monotonic()
        await run("log")
        return Result(
            Headers(request, "response_headers"),
            body,
            request.status,
            self._forwarded,
            dict(Vars(request, False)),
            request.claims,
            msgspec.json.decode(msgspec.json.encode(request.log_fields or {})),
        )

    async def _fetch(self, request: Request, limit: int) -> outbound.Answer:
        body = bytes(request.body.kept or b"") if request.body else b""
        target = (request.path.raw + request.query).decode()
        self._forwarded = Sent(Headers(copy(request)), body, request.method_name, target)
        return _answer(self.backend, self._forwarded)


class _Facilities(Facilities):
    def report(
        self, script: str, activity: str, error: BaseException, *_: Any, **__: Any
    ) -> NoReturn:
        raise error


class _Services(outbound.Offline):
    def __init__(self, script: Script) -> None:
        self._script = script

    async def fetch(self, method: str, url: str, **options: Any) -> outbound.Answer:
        head = outbound.Answer(0, options["headers"])
        sent = Sent(Headers(head), options["body"] or b"", method, url)
        self._script.calls.append(sent)
        known = self._script.http
        if (responder := known.get(url) or known.get(url.partition("?")[0])) is None:
            raise _UnexpectedCall(f"the script called {url}; give it an answer in `http`")
        return _answer(responder, sent)


class _UnexpectedCall(BaseException):
    """No `Exception`, or the script could take it for an outage."""


class _Worker(Worker):
    def __init__(self, script: str, namespace: str, facilities: Facilities) -> None:
        super().__init__(script, namespace, facilities)
        self.now = 0.0
        self.timers: list[tuple[float, int, float, Callable[[], object]]] = []
        self._numbers = itertools.count()

    def _start(self, seconds: float, job: Callable[[], object], *, repeats: bool) -> None:
        timer = self.now + seconds, next(self._numbers), seconds if repeats else 0, job
        heapq.heappush(self.timers, timer)


async def _called(function: Callable[..., Any], *arguments: object) -> Any:
    result = function(*arguments)
    return await result if isawaitable(result) else result


def _answer(responder: Responder, sent: Sent) -> outbound.Answer:
    if isinstance(responder, Exception):
        raise responder
    return (responder if isinstance(responder, Answer) else responder(sent))._answer


def _modules(path: Path, name: str) -> dict[str, bytes]:
    if path.suffix == ".py":
        files = [each for each in path.parent.glob("*.py") if not each.name.startswith("test_")]
        return {file.stem: file.read_bytes() for file in (*files, path)}
    for key, manifest in read_manifests(path.read_bytes()):
        if key.kind == "ConfigMap" and f"{name}.py" in (data := manifest.get("data") or {}):
            return {k[:-3]: text.encode() for k, text in data.items() if k.endswith(".py")}
    return {}

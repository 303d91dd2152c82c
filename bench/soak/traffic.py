"""Requests of every kind at steady rates, each checked against the answer that it must get."""

import asyncio
import random
import time
from collections import Counter, defaultdict
from collections.abc import Awaitable, Callable, Container, Mapping
from contextlib import AsyncExitStack
from functools import partial
from typing import NamedTuple

import aiohttp

from bench.soak.backend import DOWNLOAD, FORBIDDEN
from bench.soak.churn import Churn
from bench.soak.system import GUARDED, LIMITS, OPEN, System
from e2e.harness.gateway import Proxy
from e2e.harness.tools import tool
from e2e.limits.fleet import Outcome

PATIENCE = aiohttp.ClientTimeout(total=20)
_ADMIN_PATHS = ("/admin", "/ADMIN/x", "//admin", "/x/../admin", "/%61dmin", "/admin;a", "/admin%2F")


class WrongAnswerError(Exception):
    """Unlike a broken connection, no kill excuses it."""


class Failure(NamedTuple):
    kind: str
    proxy: Proxy
    sent: float
    ended: float
    error: Exception


def _https(proxy: Proxy) -> str:
    return f"https://{proxy.machine.address}:{proxy.https_port}"


class Traffic(AsyncExitStack):
    def __init__(self, system: System, churn: Churn) -> None:
        super().__init__()
        self.sent = Counter[str]()
        self.failures: list[Failure] = []
        self.limited: defaultdict[str, list[Outcome]] = defaultdict(list)
        self.most_in_flight = self._in_flight = 0
        self._system, self._churn = system, churn
        self._chance = random.Random(0)
        self._users = [system.issuer.bearer(f"user-{n}", role="user", exp=2**32) for n in range(50)]
        self._kept = self._session(aiohttp.TCPConnector(limit=0, ssl=False))
        self._fresh = self._session(aiohttp.TCPConnector(limit=0, ssl=False, force_close=True))

    def _session(self, connector: aiohttp.TCPConnector) -> aiohttp.ClientSession:
        session = aiohttp.ClientSession(connector=connector, timeout=PATIENCE)
        session._retry_connection = False  # else it would hide a dropped connection
        self.push_async_callback(session.close)
        return session

    async def run(self, stop: asyncio.Event) -> None:
        kinds = {
            "plain": (60, self._plain),
            "new TLS connection": (10, self._handshake),
            "upload": (5, self._upload),
            "download": (5, self._download),
            "WebSocket": (2, self._web_socket),
            "HTTP/2": (2, self._http2),
            "token": (20, self._token),
            "intruder": (20, self._intruder),
            "fleeting host": (20, self._fleeting),
            **{
                host: (2 * limit.requests / limit.seconds, partial(self._limit, host))
                for host, limit in LIMITS.items()
            },
        }
        names, rates = list(kinds), [rate for rate, _ in kinds.values()]
        due = time.monotonic()
        async with asyncio.TaskGroup() as group:
            while not stop.is_set():
                (name,) = self._chance.choices(names, rates)
                proxy = self._chance.choice(self._system.proxies)
                group.create_task(self._send(name, kinds[name][1], proxy))
                due += 1 / sum(rates)
                await asyncio.sleep(due - time.monotonic())

    async def _send(
        self, kind: str, send: Callable[[Proxy], Awaitable[object]], proxy: Proxy
    ) -> None:
        self.sent[kind] += 1
        self._in_flight += 1
        self.most_in_flight = max(self.most_in_flight, self._in_flight)
        sent = time.monotonic()
        try:
            await send(proxy)
        except (aiohttp.ClientError, OSError, WrongAnswerError) as error:
            self.failures.append(Failure(kind, proxy, sent, time.monotonic(), error))
        self._in_flight -= 1

    async def _fetch(
        self,
        url: str,
        host: str,
        statuses: Container[int] = (200,),
        body: bytes | None = None,
        headers: Mapping[str, str] = {},
        *,
        fresh: bool = False,
        data: bytes | None = None,
    ) -> int:
        async with (self._fresh if fresh else self._kept).request(
            "POST" if data else "GET",
            aiohttp.client.URL(url, encoded=True),
            headers={"Host": host, **headers},
            data=data,
            server_hostname=host if url.startswith("https") else None,
        ) as response:
            received = await response.read()
        if response.status not in statuses or body not in (None, received):
            raise WrongAnswerError(f"{host} {url}: {response.status} {received[:80]!r}")
        return response.status

    async def _plain(self, proxy: Proxy) -> None:
        target = f"/items/{self._chance.getrandbits(64)}?q=1"
        await self._fetch(proxy.url + target, OPEN, body=target.encode())

    async def _handshake(self, proxy: Proxy) -> None:
        await self._fetch(f"{_https(proxy)}/", OPEN, body=b"/", fresh=True)

    async def _upload(self, proxy: Proxy) -> None:
        data = self._chance.randbytes(self._chance.randint(1, 200_000))
        await self._fetch(proxy.url, OPEN, body=data, data=data)

    async def _download(self, proxy: Proxy) -> None:
        await self._fetch(f"{_https(proxy)}/download", OPEN, body=DOWNLOAD)

    async def _web_socket(self, proxy: Proxy) -> None:
        """It stays open through many edits."""
        async with self._fresh.ws_connect(f"{proxy.url}/socket", headers={"Host": OPEN}) as socket:
            for _ in range(10):
                await socket.send_bytes(data := self._chance.randbytes(100))
                message = await socket.receive(PATIENCE.total)
                if message.type is not aiohttp.WSMsgType.BINARY:
                    raise ConnectionError(f"the WebSocket ended with {message}")
                if message.data != data:
                    raise WrongAnswerError("a WebSocket message was changed")
                await asyncio.sleep(0.1)

    async def _http2(self, proxy: Proxy) -> None:
        curl = await asyncio.create_subprocess_exec(
            *(tool("curl"), "--silent", "--insecure", "--http2", "--parallel", "--noproxy", "*"),
            *("--max-time", str(PATIENCE.total), "--out-null"),
            *("--write-out", "%{http_version}:%{http_code} "),
            *("--resolve", f"{OPEN}:{proxy.https_port}:{proxy.machine.address}"),
            f"https://{OPEN}:{proxy.https_port}/[1-5]",
            stdout=asyncio.subprocess.PIPE,
            stderr=asyncio.subprocess.DEVNULL,
        )
        output, _ = await curl.communicate()
        if curl.returncode:
            raise ConnectionError(f"curl ended with {curl.returncode}")
        if output != b"2:200 " * 5:
            raise WrongAnswerError(f"curl saw {output!r}")

    async def _token(self, proxy: Proxy) -> None:
        await self._fetch(proxy.url, GUARDED, body=b"/", headers=self._chance.choice(self._users))

    async def _intruder(self, proxy: Proxy) -> None:
        user = self._chance.choice(self._users)
        forged = {"Authorization": user["Authorization"][:-12] + "A" * 12}
        path, credentials, statuses = self._chance.choice(
            [
                ("/", {}, (401,)),
                ("/", forged, (401,)),
                (self._chance.choice(_ADMIN_PATHS), user, (400, 403)),
            ]
        )
        await self._fetch(
            proxy.url + path, GUARDED, statuses, headers={FORBIDDEN: "1", **credentials}
        )

    async def _fleeting(self, proxy: Proxy) -> None:
        host = self._churn.fleeting_host(self._chance)
        await self._fetch(proxy.url, host, (401, 404, 503), headers={FORBIDDEN: "1"})

    async def _limit(self, host: str, proxy: Proxy) -> None:
        sent = time.monotonic()
        status = await self._fetch(proxy.url, host, (200, 429))
        self.limited[host].append(Outcome(sent, time.monotonic(), status))

"""The proxy's side of the feed: a configuration source that follows the operator."""

import asyncio
import logging
import os
import random
import ssl
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from http import HTTPStatus
from pathlib import Path

import aiohttp
import msgspec
from yarl import URL

from phasegate_core import feed
from phasegate_core.feed import Position
from phasegate_core.inspection import Finding, Inquiry
from phasegate_core.snapshot import Update

logger = logging.getLogger(__name__)

Apply = Callable[[Update], Awaitable[None]]
"""Returns when every worker has the update."""

_CONNECT_SECONDS = 3.0
_FIRST_PAUSE, _LONGEST_PAUSE = 0.05, 1.0
_QUIET_SECONDS = 1.0
"""A hand-over between operators takes about this long, and is not worth a warning."""


class FeedError(Exception):
    """Why no configuration is arriving, in words for the log."""


class Feed:
    def __init__(self, url: str, credentials: Path | None) -> None:
        try:
            self._url = URL(url)
            is_bare = self._url.path_qs in ("", "/")
            usable = self._url.scheme == "https" and self._url.host and is_bare
        except ValueError:
            usable = False
        if not usable:
            raise ValueError(f"{url!r} is not an operator's URL, such as https://127.0.0.1:9443")
        default = feed.default_credentials(os.environ, self._url.port or 0)
        self.credentials = credentials or Path(default).expanduser()
        self._position = Position()
        self.reply: Callable[[Inquiry], Awaitable[Finding]] | None = None
        """Answers the operator's questions, once there is a supervisor to do so."""
        self._replies: set[asyncio.Task[None]] = set()

    async def __call__(self, apply: Apply) -> None:
        """Apply what the operator sends, redialling for as long as the proxy runs."""
        pause, connected_at = _FIRST_PAUSE, time.monotonic()
        reported: set[str] = set()
        while True:
            try:
                await self._follow(apply, announce=bool(reported))
            except FeedError as error:
                if str(error) not in reported and time.monotonic() - connected_at > _QUIET_SECONDS:
                    reported.add(str(error))
                    logger.warning("No configuration from %s: %s. Retrying.", self._url, error)
                pause = min(pause * 1.3, _LONGEST_PAUSE)
            else:
                pause, connected_at = _FIRST_PAUSE, time.monotonic()
                reported.clear()
            await asyncio.sleep(pause * random.uniform(0.5, 1))

    async def _follow(self, apply: Apply, announce: bool) -> None:
        # A session per attempt: only a new connection can reach another pod behind the Service.
        async with aiohttp.ClientSession() as session, await self._dial(session) as socket:
            if announce:
                logger.info("Connected to the operator at %s", self._url)
            async for message in socket:
                if message.type is aiohttp.WSMsgType.TEXT:
                    task = asyncio.create_task(self._answer(socket, message.data))
                    self._replies.add(task)
                    task.add_done_callback(self._replies.discard)
                    continue
                if message.type is not aiohttp.WSMsgType.BINARY:
                    return
                delivery = self._read(message.data)
                await apply(delivery.update)
                self._position = delivery.position
                try:
                    await socket.send_str(str(delivery.update.version))
                except ConnectionError:
                    return

    async def _answer(self, socket: aiohttp.ClientWebSocketResponse, inquiry: str) -> None:
        with suppress(msgspec.DecodeError, ConnectionError):
            if self.reply:
                finding = await self.reply(msgspec.json.decode(inquiry, type=Inquiry))
                await socket.send_bytes(msgspec.json.encode(finding))

    def _read(self, data: bytes) -> feed.Delivery:
        try:
            delivery = feed.decode_delivery(data)
        except msgspec.DecodeError as error:
            raise FeedError(f"this version cannot read what the operator sent ({error})") from None
        if delivery.position < self._position:
            raise FeedError("the operator sent an older configuration than this proxy has")
        return delivery

    async def _dial(self, session: aiohttp.ClientSession) -> aiohttp.ClientWebSocketResponse:
        context = self._tls_context()
        try:
            async with asyncio.timeout(_CONNECT_SECONDS):
                return await session.ws_connect(
                    self._url.with_path(feed.PATH).with_query(self._position._asdict()),
                    ssl=context,
                    server_hostname=feed.OPERATOR_NAME,
                    heartbeat=feed.HEARTBEAT_SECONDS,
                    timeout=aiohttp.ClientWSTimeout(ws_close=1),
                    max_msg_size=0,
                )
        except (aiohttp.ClientError, OSError) as error:
            raise FeedError(self._explain(error)) from None

    def _tls_context(self) -> ssl.SSLContext:
        """Read the files anew, because the operator renews them."""
        folder = self.credentials
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.minimum_version = ssl.TLSVersion.TLSv1_3
        try:
            context.load_verify_locations(folder / feed.AUTHORITY_FILE)
            context.load_cert_chain(folder / feed.CERTIFICATE_FILE, folder / feed.KEY_FILE)
        except FileNotFoundError:
            raise FeedError(
                f"there are no credentials in {folder}; start `phasegate operator` and use the"
                " --operator and --credentials that it logs"
            ) from None
        except OSError as error:
            raise FeedError(f"the credentials in {folder} cannot be read ({error})") from None
        return context

    def _explain(self, error: Exception) -> str:
        match error:
            case aiohttp.WSServerHandshakeError(status=HTTPStatus.SERVICE_UNAVAILABLE):
                return "the operator is starting, or does not hold the Lease"
            case aiohttp.WSServerHandshakeError(status=HTTPStatus.CONFLICT):
                return "the operator has an older configuration than this proxy"
            case aiohttp.ClientResponseError():
                return f"it answered {error.status}, so this is not the operator's --feed port"
            case aiohttp.ClientConnectorCertificateError():
                return f"it is not the operator that issued the credentials in {self.credentials}"
            case aiohttp.ClientSSLError():
                return "it does not speak the feed's TLS, so this is not the operator's --feed port"
            case aiohttp.ClientConnectorDNSError():
                return "its name does not resolve"
            case aiohttp.ClientConnectorError():
                return "nothing accepts connections there"
            case TimeoutError():
                return "it does not answer"
            case _:
                return f"it hung up, as it does if it refuses the certificate in {self.credentials}"

"""The real client behind `Outbound`: pooled, bounded, and sharing no state."""

import asyncio
import socket
import ssl

import aiohttp
from yarl import URL

from phasegate_core.networks import is_address
from phasegate_proxy import fields
from phasegate_proxy.destinations import Destinations, is_open_to_tenants
from phasegate_proxy.outbound import MAX_BODY, Answer, OutboundError

MAX_FIELD = 32 * 2**10
CONNECTIONS = 2048
CONNECTIONS_PER_HOST = 256
_DRAINED = 64 * 2**10
"""An unwanted body up to this size is read, which keeps its connection."""


class PooledOutbound:
    def __init__(self, destinations: Destinations) -> None:
        self._destinations = destinations
        # Apart, or a tenant could reuse a connection that it may not open.
        self._sessions: dict[bool, aiohttp.ClientSession] = {}

    def _session(self, *, tenant: bool) -> aiohttp.ClientSession:
        if tenant not in self._sessions:
            restricted = tenant and self._destinations.restricts_tenants
            self._sessions[tenant] = aiohttp.ClientSession(
                connector=aiohttp.TCPConnector(
                    limit=CONNECTIONS,
                    limit_per_host=CONNECTIONS_PER_HOST,
                    resolver=aiohttp.AsyncResolver(
                        nameservers=self._destinations.name_servers, timeout=2, tries=2
                    ),
                    socket_factory=self.socket_for_tenant if restricted else None,
                ),
                timeout=aiohttp.ClientTimeout(),  # none but each call's own
                cookie_jar=aiohttp.DummyCookieJar(),
                max_line_size=MAX_FIELD,
                max_field_size=MAX_FIELD,
            )
        return self._sessions[tenant]

    def socket_for_tenant(self, target: aiohttp.AddrInfoType) -> socket.socket:
        """Judges the very address to connect to, so no literal, alias or redirect gets round it."""
        family, kind, protocol, _, (address, *_) = target
        own = self._destinations.own_addresses
        if not (is_address(str(address)) and is_open_to_tenants(str(address), own)):
            raise PermissionError(0, f"{address} is loopback, link-local or Phasegate itself")
        return socket.socket(family, kind, protocol)

    async def fetch(
        self,
        method: str,
        url: str,
        *,
        tenant: bool,
        headers: bytes = b"",
        body: bytes | None = None,
        within: float = 5.0,
        limit: int = MAX_BODY,
        tls: ssl.SSLContext | None = None,
    ) -> Answer:
        try:
            async with (
                asyncio.timeout(within),
                self._session(tenant=tenant).request(
                    method,
                    URL(url, encoded=True),
                    headers=_as_text(headers),
                    data=body,
                    allow_redirects=False,
                    auto_decompress=bool(limit),
                    skip_auto_headers=("Accept", "Accept-Encoding", "Content-Type"),
                    ssl=tls or True,
                ) as response,
            ):
                block = b"".join(
                    fields.line(name, fields.escape(value)) for name, value in response.raw_headers
                )
                if limit:
                    return Answer(response.status, block, await _read_bounded(response, limit))
                if 0 < (response.content_length or 0) <= _DRAINED:
                    await response.read()
                return Answer(response.status, block)
        except TimeoutError:
            raise OutboundError(f"no answer within {within:g}s", timed_out=True) from None
        except aiohttp.ClientResponseError:  # its text has the URL, which may hold a client's token
            raise OutboundError("the answer is not valid HTTP") from None
        except (aiohttp.ClientError, OSError, ValueError) as error:
            raise OutboundError(str(error) or type(error).__name__) from None

    async def close(self) -> None:
        while self._sessions:
            await self._sessions.popitem()[1].close()


def _as_text(block: bytes) -> list[tuple[str, str]]:
    """aiohttp drops a header repeated in another letter case, and bytes that are not UTF-8."""
    spellings: dict[bytes, str] = {}
    return [
        (spellings.setdefault(name.lower(), name.decode()), value.decode(errors="backslashreplace"))
        for name, value in fields.split(block)
    ]


async def _read_bounded(response: aiohttp.ClientResponse, limit: int) -> bytes:
    body = bytearray()
    async for data in response.content.iter_any():
        body += data
        if len(body) > limit:
            raise OutboundError(f"the answer is larger than {limit} bytes")
    return bytes(body)

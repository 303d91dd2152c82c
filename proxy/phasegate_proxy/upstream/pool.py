"""How connections to an endpoint are made and kept."""

import asyncio
import ssl
from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import lru_cache
from time import monotonic
from typing import TypeVar

from msgspec import Struct
from msgspec.structs import replace

from phasegate_core.snapshot import Certificate, Handshake
from phasegate_proxy import openssl
from phasegate_proxy.addresses import Address
from phasegate_proxy.deadlines import Watch
from phasegate_proxy.upstream.interfaces import Upstream

IDLE_TIMEOUT = 30.0

P = TypeVar("P", bound=asyncio.Protocol)


class Trust(Struct, frozen=True):
    """Which certificates a backend may present."""

    authorities: bytes | None = None
    """PEM. By default the system's."""
    server_name: str | None = None
    verify: bool = True
    identity: Certificate | None = None
    """What the proxy presents in turn."""
    handshake: Handshake = Handshake()
    sends_name: bool = True
    verify_depth: int | None = None


class Wording(Struct, frozen=True):
    """What an HTTP/1 request says of its connection."""

    is_http10: bool = False
    connection: str | None = None


PLAIN_WORDING = Wording()


class Dial(Struct, frozen=True, eq=False):
    """What a policy says about connections. None leaves it to the Service."""

    http2: bool | None
    trust: Trust | None
    wording: Wording


@lru_cache(maxsize=4096)
def shared_dial(http2: bool | None, trust: Trust | None, wording: Wording = PLAIN_WORDING) -> Dial:
    """Equal settings give the same object, so that they share pools, across edits too."""
    return Dial(http2, trust, wording)


@lru_cache(maxsize=256)
def _tls_context(trust: Trust, protocol: str) -> ssl.SSLContext:
    authorities = trust.authorities
    context = ssl.create_default_context(
        cadata=authorities.decode("ascii", "ignore") if authorities else None
    )
    openssl.restrict(context, trust.handshake)
    context.set_alpn_protocols([protocol])
    # Newer Pythons turn on strict checks that many private authorities fail.
    context.verify_flags = ssl.VERIFY_X509_TRUSTED_FIRST | ssl.VERIFY_X509_PARTIAL_CHAIN
    if not trust.verify:
        context.check_hostname = False
        context.verify_mode = ssl.CERT_NONE
    if trust.identity:
        openssl.present(context, trust.identity)
    return context


class Pool(ABC):
    """It joins `watch` while it has connections that may need closing."""

    def __init__(self, host: str, port: int, trust: Trust | None, watch: "Watch[Pool]") -> None:
        self.deadline = 0.0
        self.is_retired = False
        self.trust = trust
        self.watch = watch
        self.spare: str | None = None
        """Another address to try, if the endpoint cannot be reached at its own."""
        self._address = (host, port)

    @abstractmethod
    def take(self, repeatable: bool) -> Upstream | None:
        """A way to the endpoint that is open now. `repeatable` requests can risk a stale one."""

    @abstractmethod
    async def connect(self) -> Upstream:
        """Raises `OSError`."""

    async def wait_in_line(self) -> Upstream | None:
        """Until `connect` may be called, or a way comes free and is given. Raises `OSError`."""
        return None

    @abstractmethod
    def expire(self, now: float) -> None:
        """Close what has been idle for too long or, once retired, is idle at all."""

    def retire(self) -> None:
        """Close idle connections now, and the others when their requests end."""
        self.is_retired = True
        self.expire(monotonic())

    async def _open(self, factory: Callable[[], P], protocol: str) -> P:
        try:
            return await self._open_at(self._address, factory, protocol)
        except OSError as error:
            if not self.spare or isinstance(error, ssl.SSLError):
                raise
            return await self._open_at((self.spare, self._address[1]), factory, protocol)

    async def _open_at(self, address: Address, factory: Callable[[], P], protocol: str) -> P:
        connect, trust = asyncio.get_running_loop().create_connection, self.trust
        if not trust:
            return (await connect(factory, *address))[1]
        transport, connection = await connect(
            factory,
            *address,
            ssl=_tls_context(replace(trust, server_name=None), protocol),
            server_hostname=(trust.server_name or address[0]) if trust.sends_name else "",
        )
        if trust.verify and trust.verify_depth is not None:
            depth = openssl.intermediates(transport.get_extra_info("ssl_object"))
            if depth is None or depth > trust.verify_depth:
                transport.abort()
                raise ssl.SSLCertVerificationError("the certificate chain is too long")
        return connection

"""Reads `--redis`. No message here repeats any part of the URL, since it may hold a password."""

import ssl
from typing import NamedTuple
from urllib.parse import parse_qsl, unquote_to_bytes, urlsplit

from msgspec import Struct

from phasegate_core.spec.fields import seconds
from phasegate_proxy.addresses import spelled

_FORM = "redis[s]://[[USER]:PASSWORD@]HOST[:PORT][/DB], with USER and PASSWORD percent-encoded"
_TLS_OPTIONS = ("ssl_ca_certs", "ssl_certfile", "ssl_keyfile")


class Address(NamedTuple):
    host: str
    port: int

    def __str__(self) -> str:
        return spelled(self)


class RedisSettings(Struct, frozen=True):
    seed: Address
    credentials: tuple[bytes, ...]
    """The arguments of AUTH, if any."""
    database: int
    tls: dict[str, str] | None
    timeout: float
    """How long a request waits for Redis."""

    def __repr__(self) -> str:
        return f"RedisSettings({self.seed})"

    def tls_context(self) -> ssl.SSLContext | None:
        if self.tls is None:
            return None
        context = ssl.create_default_context(cafile=self.tls.get("ssl_ca_certs"))
        if "ssl_certfile" in self.tls:
            context.load_cert_chain(self.tls["ssl_certfile"], self.tls.get("ssl_keyfile"), "")
        return context


def parse_url(url: str, default_password: str | None = None) -> RedisSettings:
    try:
        parts = urlsplit(url.strip())
        seed = Address(parts.hostname or "", 6379 if parts.port is None else parts.port)
        seed.host.encode("idna")
        database = int(parts.path.strip("/") or 0)
        valid = parts.scheme in ("redis", "rediss") and all(seed) and database >= 0
    except ValueError:
        valid = False
    if not valid or parts.fragment or "@" in parts.query or "," in seed.host:
        raise ValueError(f"the Redis URL must name one server or cluster node, as {_FORM}")

    options = dict(parse_qsl(parts.query, keep_blank_values=True))
    timeout = _timeout(options.pop("timeout", "70ms"))
    if options.keys() - _TLS_OPTIONS:
        raise ValueError(f"the Redis URL's only options are timeout, {', '.join(_TLS_OPTIONS)}")
    if options and parts.scheme != "rediss":
        raise ValueError("the Redis URL has TLS options, so it must start with rediss://")
    if "ssl_keyfile" in options and "ssl_certfile" not in options:
        raise ValueError("the Redis URL has ssl_keyfile, so it needs ssl_certfile too")

    user = unquote_to_bytes(parts.username or "")
    # A Secret made with `echo` or from a file ends in a line break.
    password = unquote_to_bytes(parts.password or "") or (default_password or "").encode(
        errors="surrogateescape"
    ).rstrip(b"\r\n")
    credentials = (user, password) if user else (password,) if password else ()

    tls = options if parts.scheme == "rediss" else None
    settings = RedisSettings(seed, credentials, database, tls, timeout)
    try:
        settings.tls_context()
    except OSError as error:
        names = " or ".join(options)
        raise ValueError(f"cannot use the Redis URL's {names}: {error.strerror}") from None
    return settings


def _timeout(text: str) -> float:
    try:
        if 0.02 <= (timeout := seconds(text)) <= 10:
            return timeout
    except ValueError:
        pass
    raise ValueError("the Redis URL's timeout must be a duration from 20ms to 10s")

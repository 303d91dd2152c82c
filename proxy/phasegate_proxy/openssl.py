"""What TLS towards clients and TLS towards backends both ask of OpenSSL."""

import logging
import os
import ssl
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from phasegate_core.snapshot import Certificate, Handshake

logger = logging.getLogger(__name__)


def restrict(context: ssl.SSLContext, handshake: Handshake) -> None:
    versions = [ssl.TLSVersion[name.replace(".", "_")] for name in handshake.versions]
    context.minimum_version = min(versions, default=ssl.TLSVersion.TLSv1_2)
    context.maximum_version = max(versions, default=ssl.TLSVersion.TLSv1_3)
    if not handshake.prefer_server_ciphers:
        context.options &= ~ssl.OP_CIPHER_SERVER_PREFERENCE
    if handshake.ciphers:
        try:
            context.set_ciphers(f"{handshake.ciphers}:!aNULL:!eNULL:@SECLEVEL=2")
        except ssl.SSLError:
            logger.error("no cipher is in %r, so only TLS 1.3 can be spoken", handshake.ciphers)
            context.minimum_version = ssl.TLSVersion.TLSv1_3


def intermediates(connection: Any) -> int | None:
    """How many stand between the peer and its authority. A resumed session does not say."""
    chain = connection._sslobj.get_verified_chain()  # public from Python 3.13
    return max(len(chain) - 2, 0) if chain else None


def present(context: ssl.SSLContext, certificate: Certificate) -> None:
    with as_file(certificate.chain) as chain, as_file(certificate.key) as key:
        context.load_cert_chain(chain, key, password=b"")


@contextmanager
def as_file(data: bytes) -> Iterator[str]:
    """OpenSSL wants a path, and keys must not touch a disk. `data` may overfill a pipe."""
    reading, writing = os.pipe()

    def fill() -> None:
        with suppress(BrokenPipeError), open(writing, "wb") as pipe:
            pipe.write(data)

    try:
        threading.Thread(target=fill, daemon=True).start()
        yield f"/dev/fd/{reading}"
    finally:
        os.close(reading)

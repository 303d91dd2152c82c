"""Hands PEM data to OpenSSL, which wants a path, without letting a key touch a disk."""

import os
import ssl
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from phasegate_core.snapshot import Certificate


def present(context: ssl.SSLContext, certificate: Certificate) -> None:
    with as_file(certificate.chain) as chain, as_file(certificate.key) as key:
        context.load_cert_chain(chain, key, password=b"")


@contextmanager
def as_file(data: bytes) -> Iterator[str]:
    """The path of a pipe. A thread fills it, as `data` may be more than it holds."""
    reading, writing = os.pipe()

    def fill() -> None:
        with suppress(BrokenPipeError), open(writing, "wb") as pipe:
            pipe.write(data)

    try:
        threading.Thread(target=fill, daemon=True).start()
        yield f"/dev/fd/{reading}"
    finally:
        os.close(reading)

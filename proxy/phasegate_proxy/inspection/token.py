"""The token that the admin port asks for."""

import logging
import os
import secrets
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from phasegate_core import inspection

logger = logging.getLogger(__name__)

Token = Callable[[], bytes]
"""An empty token admits no one."""


def issued_token(credentials: Path) -> Token:
    """The operator's. It is read each time, because it can be replaced."""

    def read() -> bytes:
        try:
            return (credentials / inspection.TOKEN_FILE).read_bytes()
        except OSError:
            return b""

    return read


@contextmanager
def own_token(port: int) -> Iterator[Token]:
    """A new one, in a file that only this user can read, for as long as the proxy runs."""
    path = Path(os.path.expanduser(inspection.local_token_file(os.environ, port)))
    token = secrets.token_hex(32).encode()
    try:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=path.parent, delete=False) as file:
            file.write(token)
        os.replace(file.name, path)
    except OSError as error:
        logger.info("status, top and live explain are off: cannot write %s (%s)", path, error)
    try:
        yield lambda: token
    finally:
        with suppress(OSError):
            path.unlink()

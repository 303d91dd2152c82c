"""Checks passwords without holding up a worker's event loop.

Hashing happens in a child process, started at the first login. A thread would not do: the crypt
schemes hold the interpreter's lock, and every request would wait for it.
"""

import asyncio
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

_PROGRAM = (sys.executable, "-P", "-m", f"{__package__}.password_process")

Attempt = tuple[str, bytes]
"""A stored hash, and a salted digest of the credential that is tried against it."""


class PasswordChecker:
    def __init__(self) -> None:
        self.known: dict[Attempt, bool] = {}
        """A verdict depends on nothing but its attempt, so it outlasts any edit."""
        self._messenger = ThreadPoolExecutor(1, "passwords")
        self._process: subprocess.Popen[bytes] | None = None

    async def matches(self, password: bytes, hashed: str) -> bool:
        line = f"{hashed.encode().hex()}:{password.hex()}\n".encode()
        return await asyncio.get_running_loop().run_in_executor(self._messenger, self._ask, line)

    def close(self) -> None:
        self._messenger.submit(self._stop)
        self._messenger.shutdown()

    def _ask(self, line: bytes) -> bool:
        for _ in range(2):  # the process may have been killed since the last login
            self._process = process = self._process or subprocess.Popen(
                _PROGRAM, 0, stdin=subprocess.PIPE, stdout=subprocess.PIPE, start_new_session=True
            )
            assert process.stdin and process.stdout
            with suppress(BrokenPipeError):
                process.stdin.write(line)
                if answer := process.stdout.read(1):
                    return answer == b"1"
            self._stop()
        raise ChildProcessError("the process that checks passwords keeps ending")

    def _stop(self) -> None:
        if process := self._process:
            self._process = None
            process.communicate()

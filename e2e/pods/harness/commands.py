"""Running programs, and waiting for what they cause."""

import shlex
import subprocess
import time


class CommandFailed(Exception):
    pass


def run(*command, stdin="", env=None, check=True):
    words = [str(word) for word in command]
    result = subprocess.run(words, input=stdin, env=env, capture_output=True, text=True)
    if check and result.returncode:
        raise CommandFailed(f"{shlex.join(words)}\n{result.stdout}{result.stderr}")
    return result


def until(check, seconds=60):
    """Calls `check` until it stops failing, and returns its result."""
    deadline = time.monotonic() + seconds
    while True:
        try:
            return check()
        except (AssertionError, CommandFailed):
            if time.monotonic() > deadline:
                raise
            time.sleep(0.25)

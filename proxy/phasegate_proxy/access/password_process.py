"""The program that checks passwords for a worker. It ends when its input does.

Each line that it reads is a hash and a password, both in hex. It answers `1` or `0`.
"""

import hmac
import os
import sys

import bcrypt
from passlib.registry import get_crypt_handler

from phasegate_core.passwords import scheme_of

_BCRYPT_BYTES = 72  # htpasswd and crypt(3) ignore the rest


def matches(password: bytes, hashed: str) -> bool:
    scheme = scheme_of(hashed)
    try:
        if scheme == "plain":
            return hmac.compare_digest(password, hashed.removeprefix("{PLAIN}").encode())
        if scheme == "bcrypt":
            return bcrypt.checkpw(password[:_BCRYPT_BYTES], hashed.encode())
        return bool(get_crypt_handler(scheme).verify(password, hashed))
    except ValueError:
        return False


def main() -> None:
    os.nice(5)
    for line in sys.stdin:
        hashed, password = map(bytes.fromhex, line.split(":"))
        print(int(matches(password, hashed.decode())), end="", flush=True)


if __name__ == "__main__":
    main()

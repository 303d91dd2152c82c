"""A query string's arguments, each kept as it was sent."""

from urllib.parse import quote, unquote_to_bytes

Argument = tuple[bytes, bytes]
"""The decoded name, and the whole `name=value` as sent."""


def split_arguments(query: bytes) -> list[Argument]:
    return [
        (unquote_to_bytes(sent.partition(b"=")[0].replace(b"+", b" ")), sent)
        for sent in (query[1:].split(b"&") if len(query) > 1 else ())
    ]


def join_arguments(arguments: list[Argument]) -> bytes:
    return b"?" + b"&".join(sent for _, sent in arguments) if arguments else b""


def escaped(text: str | bytes) -> bytes:
    return quote(text, safe="").encode()

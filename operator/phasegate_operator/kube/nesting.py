"""Cuts JSON down to a depth that can be decoded and rendered.

The API server stores objects that are nested 10,000 deep, and Python cannot read them. Uncut, one
tenant's object would spoil every list and watch that holds it.
"""

import re
from itertools import accumulate

MAX_DEPTH = 64

_STRING = re.compile(rb'"[^"\\]*+(?:\\.[^"\\]*+)*+"')
_TOKEN = re.compile(_STRING.pattern + rb"|[\[\]{}]")
_UP_OR_DOWN = bytes.maketrans(b"[{]}", b"\x01\x01\xff\xff")
_NOT_BRACKETS = bytes(set(range(256)) - set(b"[{]}"))


def shallow(json: bytes) -> bytes:
    """Lists and objects below `MAX_DEPTH` become text, which no policy takes in their place."""
    steps = _STRING.sub(b"", json).translate(_UP_OR_DOWN, _NOT_BRACKETS)
    if max(accumulate(memoryview(steps).cast("b")), default=0) <= MAX_DEPTH:
        return json
    kept: list[bytes] = []
    start = depth = 0
    for token in _TOKEN.finditer(json):
        if token[0] in (b"[", b"{"):
            depth += 1
            if depth == MAX_DEPTH + 1:
                kept += json[start : token.start()], b'"nested too deeply"'
        elif token[0] in (b"]", b"}"):
            depth -= 1
            if depth == MAX_DEPTH:
                start = token.end()
    return b"".join([*kept, json[start:]])

"""However a backend reads the path that is forwarded, guards have judged that reading."""

import posixpath
import re
from itertools import product
from urllib.parse import unquote_to_bytes

from phasegate_core.paths import BadPathError, decode_with_offsets, read_path

SEEDS = [b"a/b", b"a/../%2e%2E/b/.", b"/a/..%2Fb;c=1/%5C", b"a\\..;/b//../%25%32e", b"%C3%BC%FF%"]

_NOT_IN_PATHS = re.compile(rb"[\0- \x7f?]")


def _as_a_backend_reads(raw: bytes, drops_parameters: bool, turns_backslashes: bool) -> str:
    path = unquote_to_bytes(re.sub(rb";[^/]*", b"", raw) if drops_parameters else raw)
    if turns_backslashes:
        path = path.replace(b"\\", b"/")
    return posixpath.normpath(b"/" + path.lstrip(b"/")).decode(errors="backslashreplace")


def check(data: bytes) -> None:
    sent = b"/" + _NOT_IN_PATHS.sub(b"", data)
    try:
        path = read_path(sent)
    except BadPathError:
        assert b"#" in sent or b"%00" in sent
        return
    assert read_path(path.raw) == path

    readings = (path.text, *path.other_readings)
    for reading in readings:
        assert reading.startswith("/") and "//" not in reading
        assert not {".", ".."} & set(reading.split("/"))
    judged = {reading.rstrip("/") for reading in readings}
    for habits in product((False, True), repeat=2):
        assert _as_a_backend_reads(path.raw, *habits).rstrip("/") in judged

    decoded, offsets = decode_with_offsets(path.raw)
    assert len(offsets) == len(decoded) + 1
    assert list(offsets) == sorted({*offsets}) and offsets[-1] == len(path.raw)

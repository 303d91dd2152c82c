"""Finds the manifest files under the paths given, and tells when they change."""

import os
import stat
import sys
from collections.abc import Iterable
from pathlib import Path

from msgspec import Struct

from phasegate_operator.files.syntax import ManifestError

STDIN = Path("-")
MAX_BYTES = 256 * 2**20

_SUFFIXES = (".yaml", ".yml", ".json")

Stamp = tuple[int, ...] | str
"""What changes whenever a file's content does, or else why the path cannot be read."""


class Scan(Struct):
    files: dict[Path, Stamp] = {}
    """In reading order."""
    folders: set[Path] = set()
    """Where a change to them shows."""


def scan(paths: Iterable[Path]) -> Scan:
    found = Scan()
    seen: set[tuple[int, int]] = set()

    def visit(path: Path, named: bool) -> None:
        is_manifest = named or path.suffix.lower() in _SUFFIXES
        try:
            about = path.stat()
            if (about.st_dev, about.st_ino) in seen:
                return
            if stat.S_ISDIR(about.st_mode):
                is_manifest = True
                seen.add((about.st_dev, about.st_ino))
                found.folders.add(path)
                # Hidden entries are editors' copies, and the workings of a ConfigMap mount.
                for name in sorted(os.listdir(path)):
                    if not name.startswith("."):
                        visit(path / name, named=False)
            elif is_manifest and stat.S_ISREG(about.st_mode):
                seen.add((about.st_dev, about.st_ino))
                found.files[path] = (
                    about.st_ino,
                    about.st_size,
                    about.st_mtime_ns,
                    about.st_ctime_ns,
                )
                found.folders.add(path.parent)
            elif named:
                found.files[path] = ()  # a pipe, which can be read only once
        except OSError as error:
            if is_manifest:
                found.files[path] = error.strerror or str(error)

    for path in paths:
        if path == STDIN:
            found.files[path] = ()
        else:
            visit(path, named=True)
    return found


def read_file(path: Path) -> bytes:
    try:
        if path == STDIN:
            content = sys.stdin.buffer.read(MAX_BYTES + 1)
        else:
            with path.open("rb") as file:
                content = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise ManifestError(error.strerror or str(error)) from None
    if len(content) > MAX_BYTES:
        raise ManifestError(f"is larger than {MAX_BYTES // 2**20} MiB")
    return content

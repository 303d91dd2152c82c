"""The objects in a set of files. A file that cannot be read keeps its last good contents."""

from collections.abc import Mapping
from pathlib import Path

from phasegate_operator.files.finding import Finding
from phasegate_operator.files.manifests import read_manifests
from phasegate_operator.files.scanning import STDIN, Stamp, read_file
from phasegate_operator.files.syntax import ManifestError
from phasegate_operator.render import Manifest, ObjectKey


class Contents:
    def __init__(self) -> None:
        self._by_file: dict[Path, list[tuple[ObjectKey, Manifest]]] = {}
        self.bytes_read = 0
        self.stamps: Mapping[Path, Stamp] = {}
        self.objects: dict[ObjectKey, Manifest] = {}
        """Of two with one name, the later."""
        self.homes: dict[ObjectKey, str] = {}
        """The file that each object came from."""
        self.repeats: list[Finding] = []
        """A warning for each object that replaces a different one."""

    def read(self, stamps: Mapping[Path, Stamp]) -> list[Finding]:
        """Read the files that changed. Returns an error for each that could not be read."""
        unreadable = self._read_changed(stamps)
        self.objects, self.homes, self.repeats = {}, {}, []
        for path, manifests in self._by_file.items():
            file = _label(path)
            for key, manifest in manifests:
                if key in self.objects and self.objects[key] != manifest:
                    message = f"replaces the one of the same name in {self.homes[key]}"
                    self.repeats.append(
                        Finding(severity="warning", file=file, object=str(key), message=message)
                    )
                self.objects[key], self.homes[key] = manifest, file
        return unreadable

    def _read_changed(self, stamps: Mapping[Path, Stamp]) -> list[Finding]:
        unreadable = []
        by_file: dict[Path, list[tuple[ObjectKey, Manifest]]] = {}
        for path, stamp in stamps.items():
            kept = {path: self._by_file[path]} if path in self._by_file else {}
            if isinstance(stamp, str):  # it may have been a folder
                kept = {p: each for p, each in self._by_file.items() if p.is_relative_to(path)}
            by_file |= kept
            if stamp == self.stamps.get(path):
                continue
            try:
                if isinstance(stamp, str):
                    raise ManifestError(stamp)
                content = read_file(path)
                self.bytes_read += len(content)
                if not content and by_file.get(path):  # as while `command > file` is running
                    raise ManifestError("is empty")
                by_file[path] = read_manifests(content)
            except ManifestError as error:
                message = f"{error}; its last good contents stay in force" if kept else str(error)
                unreadable.append(Finding(severity="error", file=_label(path), message=message))
        self._by_file, self.stamps = by_file, stamps
        return unreadable


def _label(path: Path) -> str:
    return "standard input" if path == STDIN else str(path)

"""The objects in a set of files, and what the renderer makes of them."""

from collections.abc import Mapping
from pathlib import Path
from typing import Literal

from msgspec import Struct

from phasegate_core import explanation
from phasegate_core.snapshot import Update
from phasegate_operator.files.manifests import read_manifests
from phasegate_operator.files.scanning import STDIN, Stamp, read_file
from phasegate_operator.files.syntax import ManifestError
from phasegate_operator.problems import listed
from phasegate_operator.render import Manifest, ObjectKey, Problem, Renderer, Settings


class Finding(Struct, frozen=True, kw_only=True, omit_defaults=True):
    severity: Literal["error", "warning"]
    file: str = ""
    object: str = ""
    field: str = ""
    message: str

    def __str__(self) -> str:
        text = ": ".join(filter(None, (self.file, self.object, self.field, self.message)))
        return text if text.isprintable() else repr(text)[1:-1]  # one line, and no escape codes


class Loaded(Struct, frozen=True):
    update: Update
    unreadable: list[Finding]
    findings: list[Finding]
    """Those about objects that are new since the last load."""


class Library:
    def __init__(self, settings: Settings) -> None:
        self._renderer = Renderer(settings)
        self._contents: dict[Path, list[tuple[ObjectKey, Manifest]]] = {}
        self._problems: dict[ObjectKey, tuple[Problem, ...]] = {}
        self._repeats: set[Finding] = set()
        self.bytes_read = 0
        self.stamps: Mapping[Path, Stamp] = {}
        self.objects: dict[ObjectKey, Manifest] = {}
        self.homes: dict[ObjectKey, str] = {}
        """The file that each object came from."""

    def problems(self) -> list[explanation.Problem]:
        return listed(self._problems)

    def load(self, stamps: Mapping[Path, Stamp]) -> Loaded:
        """Read the files that changed. One that cannot be read keeps its last good contents."""
        unreadable = self._read(stamps)
        objects: dict[ObjectKey, Manifest] = {}
        homes: dict[ObjectKey, str] = {}
        repeats = []
        for path, contents in self._contents.items():
            label = _label(path)
            for key, manifest in contents:
                if key in objects and objects[key] != manifest:
                    message = f"replaces the one of the same name in {homes[key]}"
                    repeats.append(
                        Finding(severity="warning", file=label, object=str(key), message=message)
                    )
                objects[key], homes[key] = manifest, label
        changes: dict[ObjectKey, Manifest | None] = dict.fromkeys(self.objects.keys() - objects)
        changes |= {key: new for key, new in objects.items() if self.objects.get(key) != new}
        rendered = self._renderer.render(changes, now=0)
        findings = [repeat for repeat in repeats if repeat not in self._repeats]
        self.objects, self.homes, self._repeats = objects, homes, set(repeats)
        for key, status in rendered.statuses.items():
            reported = set(self._problems.pop(key, ()))
            if status and status.problems:
                self._problems[key] = status.problems
                findings += (
                    Finding(
                        severity=problem.severity,
                        file=homes.get(key, ""),
                        object=str(key),
                        field=problem.field,
                        message=problem.message,
                    )
                    for problem in status.problems
                    if problem not in reported
                )
        return Loaded(rendered.update, unreadable, findings)

    def _read(self, stamps: Mapping[Path, Stamp]) -> list[Finding]:
        unreadable = []
        contents: dict[Path, list[tuple[ObjectKey, Manifest]]] = {}
        for path, stamp in stamps.items():
            kept = {path: self._contents[path]} if path in self._contents else {}
            if isinstance(stamp, str):  # it may have been a folder
                kept = {p: each for p, each in self._contents.items() if p.is_relative_to(path)}
            contents |= kept
            if stamp == self.stamps.get(path):
                continue
            try:
                if isinstance(stamp, str):
                    raise ManifestError(stamp)
                content = read_file(path)
                self.bytes_read += len(content)
                if not content and contents.get(path):  # as while `command > file` is running
                    raise ManifestError("is empty")
                contents[path] = read_manifests(content)
            except ManifestError as error:
                message = f"{error}; its last good contents stay in force" if kept else str(error)
                unreadable.append(Finding(severity="error", file=_label(path), message=message))
        self._contents, self.stamps = contents, stamps
        return unreadable


def _label(path: Path) -> str:
    return "standard input" if path == STDIN else str(path)

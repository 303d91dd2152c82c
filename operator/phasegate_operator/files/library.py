"""What the renderer makes of a set of files, as they change."""

from collections.abc import Mapping
from pathlib import Path

from msgspec import Struct

from phasegate_core import explanation
from phasegate_core.snapshot import Update
from phasegate_operator.files.contents import Contents
from phasegate_operator.files.finding import Finding
from phasegate_operator.files.scanning import Stamp
from phasegate_operator.problems import listed
from phasegate_operator.render import Manifest, ObjectKey, Problem, Renderer, Settings


class Loaded(Struct, frozen=True):
    update: Update
    unreadable: list[Finding]
    findings: list[Finding]
    """Those about objects that are new since the last load."""


class Library:
    def __init__(self, settings: Settings) -> None:
        self.contents = Contents()
        self._renderer = Renderer(settings)
        self._problems: dict[ObjectKey, tuple[Problem, ...]] = {}

    def problems(self) -> list[explanation.Problem]:
        return listed(self._problems)

    def load(self, stamps: Mapping[Path, Stamp]) -> Loaded:
        contents = self.contents
        before, known_repeats = contents.objects, set(contents.repeats)
        unreadable = contents.read(stamps)
        changes: dict[ObjectKey, Manifest | None] = dict.fromkeys(before.keys() - contents.objects)
        changes |= {key: new for key, new in contents.objects.items() if before.get(key) != new}
        rendered = self._renderer.render(changes, now=0)
        findings = [repeat for repeat in contents.repeats if repeat not in known_repeats]
        for key, status in rendered.statuses.items():
            reported = set(self._problems.pop(key, ()))
            if status and status.problems:
                self._problems[key] = status.problems
                findings += (
                    Finding(
                        severity=problem.severity,
                        file=contents.homes.get(key, ""),
                        object=str(key),
                        field=problem.field,
                        message=problem.message,
                    )
                    for problem in status.problems
                    if problem not in reported
                )
        return Loaded(rendered.update, unreadable, findings)

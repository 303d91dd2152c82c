"""The platform's labelled ConfigMaps: scripts, with their last good revisions, and switches."""

import re
from collections.abc import Iterable, Iterator, Mapping, Set
from typing import cast

from msgspec import Struct

from phasegate_core import snapshot, switches
from phasegate_core.inspection import ScriptFailure
from phasegate_core.scripts import Bundle, Mistake
from phasegate_core.snapshot import ScriptRevision, Switch
from phasegate_core.spec.fields import Phase, sees_response
from phasegate_core.spec.script import Script
from phasegate_core.spec.validation import closest
from phasegate_operator.render.interface import (
    Manifest,
    ObjectKey,
    Problem,
    ScriptMemory,
    Status,
)
from phasegate_operator.render.objects import Metadata, invalid, read, read_data

LABEL = "phasegate.dev/scripts"
REVISIONS = 8
"""Only a worker can tell whether a revision loads, so it is given some to fall back on."""
_HISTORY_CHARACTERS = 2**20
"""All earlier revisions must fit, compressed, in the operator's state."""

ScriptHook = tuple[str, Phase]


def hook_of(path: str, step: Script) -> ScriptHook:
    """What the step at this path of a policy runs."""
    return step.name, cast(Phase, re.split(r"[.\[]", path)[1])


class _Labelled(Struct):
    uid: str
    problems: list[Problem]
    bundle: Bundle | None = None
    switches: dict[str, Switch] = {}


class Shelf:
    def __init__(self, namespace: str, memory: ScriptMemory) -> None:
        self._namespace = namespace
        self._config_maps: dict[ObjectKey, _Labelled] = {}
        self._touched: set[ObjectKey] = set()
        self._is_settled = False
        self._broken: dict[str, Mistake] = {}
        self._relied_on: Set[ScriptHook] = frozenset()
        self._lost: dict[str, Mistake] = {}
        """By script, an edit that took away a hook which the platform relies on."""
        self._failures: Mapping[str, ScriptFailure] = {}
        self._has_new_failures = False
        self._scripts: dict[str, snapshot.Script] = {}
        self._switches: dict[str, dict[str, Switch]] = {}
        self.memory = memory
        """Replaced, never changed, so that a change is easy to see."""

    def read(self, key: ObjectKey, manifest: Manifest | None) -> None:
        """Take in any ConfigMap."""
        found = manifest and self._read(key, manifest)
        if found or key in self._config_maps:
            self._touched.add(key)
            self._is_settled = False
            self._config_maps.pop(key, None)
        if found:
            self._config_maps[key] = found

    def note_failures(self, failures: Mapping[str, ScriptFailure]) -> None:
        self._failures, self._has_new_failures, self._is_settled = failures, True, False

    def settle(self, statuses: set[ObjectKey], relied_on: Set[ScriptHook]) -> snapshot.Update:
        """The entries that may have changed. Adds the ConfigMaps whose status may have.

        Without one of the hooks in `relied_on`, a platform policy would close all that it covers.
        """
        if self._is_settled and relied_on == self._relied_on:
            return snapshot.Update()
        self._relied_on = relied_on
        statuses.update(self._touched, self._config_maps)
        self._touched, self._is_settled = set(), True
        old_scripts, old_broken, old_switches = self._scripts, self._broken, self._switches
        self._settle_scripts()
        self._switches = {
            key.name.removeprefix(switches.NAME_PREFIX): found.switches
            for key, found in sorted(self._config_maps.items())
            if found.switches
        }
        scripts = dict.fromkeys([*old_scripts, *old_broken, *self._broken]) | self._scripts
        is_same = old_scripts == self._scripts and old_broken == self._broken
        if is_same and not self._has_new_failures:
            scripts = {}
        self._has_new_failures = False
        return snapshot.Update(
            scripts=scripts,
            switches=dict.fromkeys(old_switches) | self._switches,
        )

    def problems(self, steps: Iterable[tuple[str, Script]]) -> tuple[list[Problem], list[Problem]]:
        """Why these steps, each with its path in a policy, cannot run.

        First what stops the whole policy, then what leaves it in the snapshot.
        """
        vital: list[Problem] = []
        harmless: list[Problem] = []
        for path, step in steps:
            _, phase = hook_of(path, step)
            if problem := self._problem(f"{path}.name", step.name, phase):
                (harmless if sees_response(phase) else vital).append(problem)
            elif (failure := self._failure(step.name)) and not failure.running:
                # The proxy acts on this itself, and tries again; others may have no trouble.
                message = f"script {step.name} does not load: {failure.cause}"
                harmless.append(Problem("error", "InvalidRef", f"{path}.name", message))
        return vital, harmless

    def _failure(self, name: str) -> ScriptFailure | None:
        """Unless it is about a revision that has been replaced since."""
        failure, script = self._failures.get(name), self._scripts.get(name)
        is_current = failure and script and failure.digest == script.revisions[0].modules[name]
        return failure if is_current else None

    def _problem(self, field: str, name: str, phase: str) -> Problem | None:
        if script := self._scripts.get(name):
            if phase in (hooks := script.revisions[0].hooks):
                return None
            message = f"script {name} has no {phase} hook; its hooks: {', '.join(hooks)}"
        elif mistake := self._broken.get(name):
            message = f"script {name} is refused: {mistake.module}.py: {mistake}"
        else:
            meant = closest(name, self._scripts)
            advice = (
                f"did you mean {meant}?"
                if meant
                else f"it needs a hook in key {name}.py of a ConfigMap in namespace "
                f'{self._namespace} labelled {LABEL}: "true"'
            )
            return Problem(
                "warning", "RefNotFound", field, f"script {name} was not found; {advice}"
            )
        return Problem("error", "InvalidRef", field, message)

    def status(self, key: ObjectKey) -> Status:
        found = self._config_maps.get(key)
        if found is None:
            return Status()
        return Status(uid=found.uid, problems=(*found.problems, *self._notices(key, found)))

    def _notices(self, key: ObjectKey, found: _Labelled) -> Iterator[Problem]:
        if not found.bundle:
            return
        lost = {n: m for n, m in self._lost.items() if self._origin(n) == key.name}
        yield from invalid((f"data.{name}.py", str(mistake)) for name, mistake in lost.items())
        for name, offer in (found.bundle.scripts | lost).items():
            if name not in self._scripts:
                continue
            field, origin = f"data.{name}.py", self._origin(name)
            if origin != key.name:
                if name not in found.bundle.helpers:
                    message = f"the script of this name in ConfigMap {origin} is used instead"
                    yield Problem("error", "Conflict", field, message)
                continue
            if failure := self._failure(name):
                yield Problem("error", "Invalid", field, f"does not load: {failure.cause}")
            if failure.running if failure else isinstance(offer, Mistake):
                message = "the last good revision of this script stays in force"
                yield Problem("warning", "LastGoodRevision", field, message)

    def _origin(self, name: str) -> str:
        return self.memory.revisions[name][0].origin

    def _read(self, key: ObjectKey, manifest: Manifest) -> _Labelled | None:
        metadata = manifest.get("metadata")
        labels = metadata.get("labels") if isinstance(metadata, Mapping) else None
        if not isinstance(labels, Mapping) or labels.keys().isdisjoint((LABEL, switches.LABEL)):
            return None
        problems: list[Problem] = []
        found = _Labelled(read(Metadata, metadata, "metadata", problems).uid, problems)
        if key.namespace != self._namespace:
            message = f"scripts and switches are read only from namespace {self._namespace}"
            problems += invalid([("metadata.namespace", message)])
            return found
        data = read_data(key.kind, manifest, [])
        if labels.get(LABEL) in ("true", True):
            modules = {name[:-3]: value for name, value in data.items() if name.endswith(".py")}
            found.bundle = Bundle(key.name, modules)
            problems += invalid((f"data.{m.module}.py", str(m)) for m in found.bundle.mistakes)
        elif labels.get(switches.LABEL) in ("true", True):
            if not key.name.startswith(switches.NAME_PREFIX):
                message = f"must be {switches.NAME_PREFIX} and the dictionary's name"
                problems += invalid([("metadata.name", message)])
                return found
            for name, value in data.items():
                try:
                    found.switches[name] = switches.read_switch(value.decode())
                except ValueError as error:
                    problems += invalid([(f"data.{name}", str(error))])
        return found

    def _settle_scripts(self) -> None:
        bundles = {k.name: c.bundle for k, c in sorted(self._config_maps.items()) if c.bundle}
        sources = dict(self.memory.sources)
        offers: dict[str, dict[str, ScriptRevision | Mistake]] = {}
        for origin, bundle in bundles.items():
            sources |= bundle.sources
            for name, offer in bundle.scripts.items():
                offers.setdefault(name, {})[origin] = offer
        self._lost = dict(self._lost_hooks(bundles, offers))
        offers |= {name: {self._origin(name): mistake} for name, mistake in self._lost.items()}
        histories: dict[str, tuple[ScriptRevision, ...]] = {}
        self._broken = {}
        for name, offered in sorted(offers.items()):
            history = self.memory.revisions.get(name, ())
            # A name stays with the ConfigMap that has it. Otherwise a sound script comes first.
            held = offered.get(history[0].origin) if history else None
            offer = held or min(offered.values(), key=lambda each: isinstance(each, Mistake))
            if isinstance(offer, Mistake):
                self._broken[name] = offer
            else:
                # However many edits fail to load, the one that proxies fall back on is kept.
                running = failure.running if (failure := self._failures.get(name)) else None
                earlier = sorted(history, key=lambda each: each.modules[name] != running)
                history = (offer, *(each for each in earlier if each != offer))
            if history:
                histories[name] = history
        for depth in range(REVISIONS, 0, -1):
            histories = {name: history[:depth] for name, history in histories.items()}
            kept = _sources_of([r for history in histories.values() for r in history], sources)
            if sum(map(len, kept.values())) <= _HISTORY_CHARACTERS:
                break
        if histories != self.memory.revisions:
            self.memory = ScriptMemory(revisions=histories, sources=kept)
        self._scripts = {
            name: snapshot.Script(
                namespace=self._namespace,
                revisions=history,
                sources=_sources_of(history, sources),
                vital_hooks=tuple(h for h in history[0].hooks if (name, h) in self._relied_on),
            )
            for name, history in histories.items()
        }

    def _lost_hooks(
        self, bundles: Mapping[str, Bundle], offers: Mapping[str, object]
    ) -> Iterator[tuple[str, Mistake]]:
        for name, phase in sorted(self._relied_on):
            history = self.memory.revisions.get(name)
            if history and phase in history[0].hooks and (home := bundles.get(history[0].origin)):
                offer = home.scripts.get(name)
                lacks_it = isinstance(offer, ScriptRevision) and phase not in offer.hooks
                if lacks_it or name not in offers:
                    message = f"has no {phase} hook, which a platform policy runs"
                    yield name, Mistake(name, 0, message)


def _sources_of(revisions: Iterable[ScriptRevision], sources: Mapping[str, str]) -> dict[str, str]:
    return {digest: sources[digest] for each in revisions for digest in each.modules.values()}

"""All policies: the revision of each that is in force, and the route sets that it may select."""

from collections.abc import Iterator
from typing import Any

from msgspec.structs import replace

from phasegate_core.spec.fields import sees_response
from phasegate_operator.render.interface import Manifest, ObjectKey, Problem, Status
from phasegate_operator.render.links import Links, store
from phasegate_operator.render.objects import Data, read_envelope
from phasegate_operator.render.policies import Binding, Resolved, Revision
from phasegate_operator.render.routes import DERIVED
from phasegate_operator.render.scripts import ScriptHook, Shelf, hook_of
from phasegate_operator.render.targets import Hook

_LAST_GOOD = Problem(
    "warning", "LastGoodRevision", "", "the last good revision of this policy stays in force"
)


class Catalogue:
    def __init__(
        self, namespace: str, data: Data, shelf: Shelf, last_good: dict[str, dict[str, Any]]
    ) -> None:
        self._namespace = namespace
        self._data = data
        self._shelf = shelf
        self._revisions: dict[ObjectKey, tuple[Revision, Status]] = {}
        self._hooks: Links[ObjectKey, Hook] = Links()
        self._platform_scripts: dict[ObjectKey, list[ScriptHook]] = {}
        self.last_good = dict(last_good)
        """Replaced, never changed, so that a change is easy to see."""
        self.in_force: dict[ObjectKey, Resolved] = {}
        self.platform: dict[ObjectKey, Binding] = {}

    def read(self, key: ObjectKey, manifest: Manifest | None) -> None:
        self._platform_scripts.pop(key, None)
        if manifest is None:
            self._revisions.pop(key, None)
            return
        problems: list[Problem] = []
        metadata = read_envelope(manifest, problems)
        revision = Revision(key, manifest.get("spec"), problems, self._namespace)
        self._revisions[key] = revision, Status(uid=metadata.uid, generation=metadata.generation)
        if revision.platform:
            self._platform_scripts[key] = [hook_of(*use) for use in revision.scripts]

    def vital_hooks(self) -> set[ScriptHook]:
        """The script hooks that platform policies cannot do without."""
        hooks = (hook for each in self._platform_scripts.values() for hook in each)
        return {(name, phase) for name, phase in hooks if not sees_response(phase)}

    def resolve(self, key: ObjectKey) -> list[ObjectKey]:
        """Settle what is in force. Returns the Secrets and ConfigMaps that this depends on."""
        resolved, wanted, good = None, [], None
        kept = key.namespace == self._namespace and key.kind != DERIVED
        if key in self._revisions:
            revision, _ = self._revisions[key]
            entry = self.in_force[key].entry if key in self.in_force else None
            values = entry.secrets if entry else {}
            resolved, wanted = revision.resolve(self._data, self._shelf, values), revision.wanted()
            if resolved.entry:
                good = revision.as_data() if revision.platform else None
            elif kept and (good := self.last_good.get(key.name)):
                earlier = Revision(key, good, [], self._namespace)
                wanted += earlier.wanted()
                standby = earlier.resolve(self._data, self._shelf, values)
                notice = (_LAST_GOOD,) if standby.entry else ()
                resolved = replace(standby, problems=resolved.problems + notice)
        if kept and self.last_good.get(key.name) != good:
            self.last_good = dict(self.last_good)
            store(self.last_good, key.name, good)
        binding = resolved.binding if resolved else None
        store(self.in_force, key, resolved)
        store(self.platform, key, binding if binding and binding.platform else None)
        self._hooks.link(key, hooks_of_binding(binding))
        return wanted

    def may_run_scripts(self) -> Iterator[ObjectKey]:
        for key, (revision, _) in self._revisions.items():
            if revision.scripts or key.namespace == self._namespace:  # its last good one may
                yield key

    def candidates(self, hooks: list[Hook]) -> Iterator[Binding]:
        keys = {key for hook in hooks for key in self._hooks.users(hook)}
        return (self.in_force[key].binding for key in keys)

    def status(self, key: ObjectKey) -> Status:
        resolved = self.in_force[key]
        applied = resolved.entry is not None and _LAST_GOOD not in resolved.problems
        return replace(self._revisions[key][1], applied=applied)


def hooks_of_binding(binding: Binding | None) -> list[Hook]:
    if binding is None or binding.platform:
        return []
    return [target.hook(binding.key.namespace) for target in binding.targets]

"""All policies: the revision of each that is in force, and the route sets that it may select."""

from collections.abc import Iterator
from typing import TypeVar

from msgspec.structs import replace

from phasegate_core.networks import ADDRESS_BYTES
from phasegate_core.spec.fields import sees_response
from phasegate_operator.render.identity import ClaimsUse
from phasegate_operator.render.interface import Manifest, Memory, ObjectKey, Problem, Status
from phasegate_operator.render.links import Links, store
from phasegate_operator.render.objects import Data, read_envelope
from phasegate_operator.render.policies import MAX_SAVED_RANGES, Binding, Resolved, Revision
from phasegate_operator.render.routes import DERIVED
from phasegate_operator.render.scripts import ScriptHook, Shelf, hook_of
from phasegate_operator.render.targets import MatchKey

V = TypeVar("V")

_LAST_GOOD = Problem(
    "warning", "LastGoodRevision", "", "the last good revision of this policy stays in force"
)


class Catalogue:
    def __init__(self, namespace: str, data: Data, shelf: Shelf, memory: Memory) -> None:
        self._namespace = namespace
        self._data = data
        self._shelf = shelf
        self._revisions: dict[ObjectKey, tuple[Revision, Status]] = {}
        self._match_keys: Links[ObjectKey, MatchKey] = Links()
        self._platform_scripts: dict[ObjectKey, list[ScriptHook]] = {}
        # Both are replaced, never changed, so that a change is easy to see.
        self.last_good = memory.last_good
        self.last_lists = memory.last_lists
        self.in_force: dict[ObjectKey, Resolved] = {}
        self.platform: dict[ObjectKey, Binding] = {}
        self.claims_uses: dict[str, tuple[ObjectKey, ClaimsUse]] = {}
        """By policy key, as locations spell it."""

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
        lists = self.last_lists.get(key.name) if kept else None
        if key in self._revisions:
            revision, _ = self._revisions[key]
            resolved, wanted = revision.resolve(self._data, self._shelf, lists), revision.wanted()
            if resolved.entry:
                good = revision.as_data() if revision.platform else None
            elif kept and (good := self.last_good.get(key.name)):
                revision = Revision(key, good, [], self._namespace)
                wanted += revision.wanted()
                standby = revision.resolve(self._data, self._shelf, lists)
                notice = (_LAST_GOOD,) if standby.entry else ()
                resolved = replace(standby, problems=resolved.problems + notice)
            # Without an entry they stay: after a restart, their ConfigMaps have yet to be fetched.
            if good and resolved.entry:
                lists = revision.address_lists(resolved.entry.secrets)
        if kept:
            self.last_good = _with(self.last_good, key.name, good)
            self.last_lists = _with(self.last_lists, key.name, lists if good and lists else None)
        binding = resolved.binding if resolved else None
        store(self.in_force, key, resolved)
        store(self.platform, key, binding if binding and binding.platform else None)
        use = resolved.claims if resolved else None
        store(self.claims_uses, key.id, (key, use) if use else None)
        self._match_keys.link(key, match_keys_of_binding(binding))
        return wanted

    def lists_to_save(self) -> dict[str, dict[str, bytes]]:
        """As many of `last_lists` as there is room for, the shortest first."""
        saved: dict[str, dict[str, bytes]] = {}
        room = MAX_SAVED_RANGES * 2 * ADDRESS_BYTES
        for size, name, ref in sorted(
            (len(edges), name, ref)
            for name, lists in self.last_lists.items()
            for ref, edges in lists.items()
        ):
            if (room := room - size) >= 0:
                saved.setdefault(name, {})[ref] = self.last_lists[name][ref]
        return saved

    def may_run_scripts(self) -> Iterator[ObjectKey]:
        for key, (revision, _) in self._revisions.items():
            if revision.scripts or key.namespace == self._namespace:  # its last good one may
                yield key

    def candidates(self, match_keys: list[MatchKey]) -> Iterator[Binding]:
        keys = {key for each in match_keys for key in self._match_keys.users(each)}
        return (self.in_force[key].binding for key in keys)

    def status(self, key: ObjectKey) -> Status:
        resolved = self.in_force[key]
        applied = resolved.entry is not None and _LAST_GOOD not in resolved.problems
        return replace(self._revisions[key][1], applied=applied)


def _with(table: dict[str, V], name: str, value: V | None) -> dict[str, V]:
    """`table` itself if it has `value` already, or else a copy that has."""
    if table.get(name) != value:
        store(table := dict(table), name, value)
    return table


def match_keys_of_binding(binding: Binding | None) -> list[MatchKey]:
    if binding is None or binding.platform:
        return []
    return [target.match_key(binding.key.namespace) for target in binding.targets]

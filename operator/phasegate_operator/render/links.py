"""Indexes that say what a change touches."""

from collections.abc import Collection, Hashable, Iterable, Mapping
from typing import Generic, TypeVar

A = TypeVar("A", bound=Hashable)
B = TypeVar("B", bound=Hashable)
V = TypeVar("V")


class Links(Generic[A, B]):
    """Which users use which things, readable from both ends."""

    def __init__(self) -> None:
        self._used: dict[A, tuple[B, ...]] = {}
        self._users: dict[B, dict[A, None]] = {}

    def __contains__(self, thing: B) -> bool:
        return thing in self._users

    def users(self, thing: B) -> Collection[A]:
        return self._users.get(thing, ())

    def link(self, user: A, things: Iterable[B]) -> list[B]:
        """Replace what `user` uses. Returns the things that came into use or fell out of it."""
        new = dict.fromkeys(things)
        flipped = []
        for thing in self._used.pop(user, ()):
            if thing not in new:
                del self._users[thing][user]
                if not self._users[thing]:
                    del self._users[thing]
                    flipped.append(thing)
        for thing in new:
            if thing not in self._users:
                self._users[thing] = {}
                flipped.append(thing)
            self._users[thing][user] = None
        if new:
            self._used[user] = tuple(new)
        return flipped


class Contributions(Generic[A, B, V]):
    """What each origin gives to each subject, such as an Ingress's share of each of its hosts."""

    def __init__(self) -> None:
        self._subjects: dict[A, tuple[B, ...]] = {}
        self._received: dict[B, dict[A, V]] = {}

    def to(self, subject: B) -> Collection[V]:
        return self._received.get(subject, {}).values()

    def replace(self, origin: A, given: Mapping[B, V]) -> list[B]:
        """Replace all that `origin` gives. Returns the subjects for which that is a change."""
        changed = [subject for subject in self._subjects.pop(origin, ()) if subject not in given]
        for subject in changed:
            del self._received[subject][origin]
            if not self._received[subject]:
                del self._received[subject]
        for subject, value in given.items():
            if store(self._received.setdefault(subject, {}), origin, value):
                changed.append(subject)
        if given:
            self._subjects[origin] = tuple(given)
        return changed


def store(table: dict[A, V], key: A, value: V | None) -> bool:
    """Set an entry, or remove it if `value` is None. Returns whether that is a change."""
    if table.get(key) == value:
        return False
    if value is None:
        del table[key]
    else:
        table[key] = value
    return True

"""References to a whole Secret or ConfigMap, or to one key of it."""

from collections.abc import Callable, Iterator, Mapping
from typing import Annotated, ClassVar, Literal, TypeVar

from phasegate_core.spec.fields import DataRef, Name, Secrets, doc

R = TypeVar("R", bound=DataRef)


class EntriesRef(DataRef, frozen=True, kw_only=True):
    key: Annotated[Name | None, doc("One key of its data. By default, every key.")] = None

    @property
    def _prefix(self) -> str:
        return f"{self.source}:{self.name}:{self.key or '*'}/"

    def pick(self, data: Mapping[str, bytes]) -> Secrets:
        return {self._prefix + key: data[key] for key in ([self.key] if self.key else data)}

    def values(self, secrets: Secrets) -> dict[str, bytes]:
        """What was picked, by its key in the object."""
        prefix = self._prefix
        return {id[len(prefix) :]: value for id, value in secrets.items() if id.startswith(prefix)}

    def unreadable(
        self, field: str, secrets: Secrets, read: Callable[[dict[str, bytes]], object]
    ) -> Iterator[tuple[str, str]]:
        """The problem, if `read` raises `ValueError` on the values."""
        try:
            read(self.values(secrets))
        except ValueError as error:
            yield field, f"{self.source} {self.name}: {error}"


class SecretRef(EntriesRef, frozen=True, kw_only=True):
    """A Secret in the policy's namespace."""

    name: Annotated[Name, doc("The Secret's name.")]


class ConfigMapRef(EntriesRef, frozen=True, kw_only=True):
    """A ConfigMap in the policy's namespace, with one entry to a line. `#` starts a comment."""

    source: ClassVar[Literal["Secret", "ConfigMap"]] = "ConfigMap"

    name: Annotated[Name, doc("The ConfigMap's name.")]


ConfigMapRefs = ConfigMapRef | list[ConfigMapRef]
"""Several, since a ConfigMap holds only 1 MiB."""


def each(refs: R | list[R]) -> list[R]:
    return refs if isinstance(refs, list) else [refs]

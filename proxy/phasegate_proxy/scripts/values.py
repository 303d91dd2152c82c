"""Values on their way between scripts, and from scripts to expressions."""

from collections.abc import Iterator, Mapping, MutableMapping
from typing import Any, NoReturn

from phasegate_proxy.request import Request

_HIDDEN = object()


def _refuse_change(*_: object, **__: object) -> NoReturn:
    raise TypeError("other requests share this value, so it cannot be changed; copy it first")


class _FrozenDict(dict[str, Any]):
    __setitem__ = __delitem__ = __ior__ = _refuse_change
    clear = pop = popitem = setdefault = update = _refuse_change

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)


class _FrozenList(list[Any]):
    __setitem__ = __delitem__ = __iadd__ = __imul__ = _refuse_change
    append = clear = extend = insert = pop = remove = reverse = sort = _refuse_change

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (list(self),)


def frozen(value: Any) -> Any:
    """A copy that nothing can be left in for a later request."""
    if isinstance(value, Mapping):
        return _FrozenDict({key: frozen(item) for key, item in value.items()})
    return _FrozenList(map(frozen, value)) if isinstance(value, list) else value


def for_expressions(value: Any) -> Any:
    """A copy in CEL's types: one value of another type would fail every expression over its map."""
    match value:
        case None | bool() | float() | bytes():
            return value
        case int() if -(2**63) <= value < 2**63:
            return int(value)
        case str():
            return value.encode(errors="backslashreplace").decode()
        case Mapping() if all(isinstance(key, str) for key in value):
            return {for_expressions(key): for_expressions(item) for key, item in value.items()}
        case list() | tuple() | set() | frozenset():
            return list(map(for_expressions, value))
    raise TypeError(f"expressions cannot read this {type(value).__name__}")


class Vars(MutableMapping[str, Any]):
    """Any Python object, for later steps and phases of this request.

    Expressions see plain data, as it was when it was assigned.
    """

    __slots__ = ("_platform", "_request")

    def __init__(self, request: Request, platform: bool) -> None:
        self._request, self._platform = request, platform

    def __getitem__(self, name: str) -> Any:
        request = self._request
        shown = request.vars.get(name, _HIDDEN)
        given = request.script_vars.get(name)
        if given and given[0] is shown:  # no `set` step has replaced it since
            return given[1]
        if shown is _HIDDEN:
            raise KeyError(name)
        return frozen(shown)  # a `set` step may have taken it from claims that are cached

    def __setitem__(self, name: str, value: Any) -> None:
        if not isinstance(name, str):
            raise TypeError(f"a var's name must be text, not {type(name).__name__}")
        if not self._remove(name):
            return
        request = self._request
        try:
            shown = for_expressions(value)
            request.vars = {**request.vars, for_expressions(name): shown}
        except (TypeError, RecursionError):
            shown = _HIDDEN
        if shown is not value:
            request.script_vars = {**request.script_vars, name: (shown, value)}

    def __delitem__(self, name: str) -> None:
        self._remove(name)

    def __iter__(self) -> Iterator[str]:
        return filter(self.__contains__, {**self._request.vars, **self._request.script_vars})

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def __repr__(self) -> str:
        return repr(dict(self))

    def _remove(self, name: str) -> bool:
        """False if the name is the platform's, and this is a tenant's step."""
        request = self._request
        if self._platform:
            request.platform_names |= {name}
        elif name in request.platform_names:
            return False
        if name in request.vars or name in request.script_vars:
            request.vars, request.script_vars = (
                {other: value for other, value in values.items() if other != name}
                for values in (request.vars, request.script_vars)
            )
        return True

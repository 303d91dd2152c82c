"""A request's query as a mapping."""

from collections.abc import Iterator, Mapping, MutableMapping
from functools import lru_cache
from typing import TYPE_CHECKING
from urllib.parse import unquote_to_bytes

from phasegate_proxy.arguments import escaped, join_arguments, split_arguments
from phasegate_proxy.request import Request
from phasegate_proxy.scripts.errors import PhaseError


def _text(data: bytes) -> str:
    return data.decode(errors="backslashreplace")


@lru_cache(maxsize=4)  # or a loop over the arguments would parse them all for each
def _values_in(query: bytes) -> dict[str, list[str]]:
    values: dict[str, list[str]] = {}
    for name, sent in split_arguments(query):
        if sent:
            value = unquote_to_bytes(sent.partition(b"=")[2].replace(b"+", b" "))
            values.setdefault(_text(name), []).append(_text(value))
    return values


class Query(Mapping[str, str]):
    """The first value of each argument, decoded; see `get_all`."""

    __slots__ = ("_phase", "_request")

    def __init__(self, request: Request, phase: str) -> None:
        self._request, self._phase = request, phase

    def __getitem__(self, name: str) -> str:
        return _values_in(self._request.query)[name][0]

    def get_all(self, name: str) -> list[str]:
        return list(_values_in(self._request.query).get(name, ()))

    def __iter__(self) -> Iterator[str]:
        return iter(_values_in(self._request.query))

    def __len__(self) -> int:
        return len(_values_in(self._request.query))

    def __repr__(self) -> str:
        return repr(dict(self))

    if not TYPE_CHECKING:

        def _refuse(self, *_: object, **__: object) -> None:
            raise PhaseError(f"the {self._phase} phase cannot change the query; rewrite can")

        __setitem__ = __delitem__ = add = pop = update = setdefault = clear = _refuse


class MutableQuery(MutableMapping[str, str], Query):
    """Arguments that are not changed pass byte for byte. Deleting an absent one is no error."""

    __slots__ = ()

    def __setitem__(self, name: str, value: str | int) -> None:
        del self[name]
        self.add(name, value)

    def __delitem__(self, name: str) -> None:
        arguments = split_arguments(self._request.query)
        kept = [argument for argument in arguments if _text(argument[0]) != name]
        if len(kept) < len(arguments):
            self._request.query = join_arguments(kept)

    def add(self, name: str, value: str | int) -> None:
        """Add an argument beside those of the same name."""
        query = self._request.query
        opening = query + b"&" if len(query) > 1 else b"?"
        self._request.query = opening + escaped(name) + b"=" + escaped(str(value))

    def clear(self) -> None:
        self._request.query = b""

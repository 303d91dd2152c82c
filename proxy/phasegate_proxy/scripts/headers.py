"""Header blocks as mappings. A script's text cannot become a second header or change framing."""

from collections.abc import Iterable, Iterator, Mapping, MutableMapping
from functools import lru_cache
from typing import TYPE_CHECKING, Any

from phasegate_core.spec.fields import FRAMING_HEADERS, check_header_name
from phasegate_proxy import fields
from phasegate_proxy.fields import identity
from phasegate_proxy.request import Request
from phasegate_proxy.scripts.errors import PhaseError
from phasegate_proxy.steps.owned_headers import owned_remover

if TYPE_CHECKING:
    from phasegate_proxy.scripts.contexts import ScriptStep

Value = str | int | bytes
GivenHeaders = Mapping[str, Value] | Iterable[tuple[str, Value]]

JSON = b"\r\nContent-Type: application/json"

_content_types = fields.finder(b"content-type")
_without_ours = fields.remover([b"date", b"server"])


@lru_cache(maxsize=1024)
def _opening(name: str) -> bytes:
    check_header_name(name, "access")
    if _is_framing(name):
        raise ValueError(f"{name} belongs to the connection, so a script cannot change it")
    return fields.line(name.encode(), b"")


class _Removal:
    """Apart from `_opening`, as a header that is only passed on needs no pattern compiled."""

    def __init__(self, name: str) -> None:
        _opening(name)
        self.identity = identity(name)
        self.from_block = fields.remover([name.encode()])
        self.if_owned = owned_remover([name.encode()])


_removal = lru_cache(maxsize=1024)(_Removal)


def _is_framing(name: str) -> bool:
    return identity(name).decode() in FRAMING_HEADERS


def _line(name: str, value: Value) -> bytes:
    if isinstance(value, (str, int, float)):
        value = str(value).encode("utf-8", "backslashreplace")
    elif not isinstance(value, bytes):
        raise TypeError(f"header {name} must be text or a number, not {type(value).__name__}")
    return _opening(name) + fields.escape(value.strip())


def block_of(headers: GivenHeaders | None) -> bytes:
    """For a message of the script's own, whose framing is not the one that `headers` may name."""
    if isinstance(headers, Headers):
        headers = [(name.decode(), value) for name, value in fields.split(headers._block())]
    pairs = headers.items() if isinstance(headers, Mapping) else headers or ()
    return b"".join(_line(name, value) for name, value in pairs if not _is_framing(name))


def reply_headers(headers: GivenHeaders | None) -> bytes:
    """For an answer to the client, to which the proxy adds its own Date and Server."""
    return _without_ours(block_of(headers))


def with_type(headers: bytes, content_type: bytes) -> bytes:
    """`headers` with this Content-Type line, unless they have one."""
    return headers if _content_types(headers) else headers + content_type


class Headers(Mapping[str, str]):
    """Names match in any letter case. A repeated header reads as one list; see `get_all`."""

    __slots__ = ("_attribute", "_message", "_phase")

    def __init__(self, message: Any, attribute: str = "headers", phase: str = "") -> None:
        self._message, self._attribute, self._phase = message, attribute, phase

    def _block(self) -> bytes:
        block: bytes = getattr(self._message, self._attribute)
        return block

    def __getitem__(self, name: str) -> str:
        if not (values := self.get_all(name)):
            raise KeyError(name)
        return ("; " if name.lower() == "cookie" else ", ").join(values)

    def get_all(self, name: str) -> list[str]:
        # No pattern, since the name may be the client's and each would have to be compiled.
        block, opening = self._block() + b"\r", b"\n%b:" % name.lower().encode()
        find, values, end = block.lower().find, [], 0
        while (start := find(opening, end)) >= 0:
            end = find(b"\r", start)
            value = block[start + len(opening) : end].strip()
            values.append(value.decode(errors="backslashreplace"))
        return values

    def __iter__(self) -> Iterator[str]:
        return iter(fields.as_map(self._block()))

    def __len__(self) -> int:
        return len(fields.as_map(self._block()))

    def __repr__(self) -> str:
        return repr(fields.as_map(self._block()))

    if not TYPE_CHECKING:

        def _refuse(self, *_: object, **__: object) -> None:
            if not self._phase:
                raise TypeError("an answer's headers cannot be changed; copy them with dict()")
            raise PhaseError(f"the {self._phase} phase cannot change these headers")

        __setitem__ = __delitem__ = add = pop = update = setdefault = clear = _refuse


class MutableHeaders(MutableMapping[str, str], Headers):
    """Setting or deleting `X-User` also removes `X_User`. Deleting an absent header is no error."""

    __slots__ = ()

    def __setitem__(self, name: str, value: Value) -> None:
        self._change(name, _line(name, value), replaces=True)

    def __delitem__(self, name: str) -> None:
        self._change(name, b"", replaces=True)

    def add(self, name: str, value: Value) -> None:
        """Add a header beside those of the same name."""
        self._change(name, _line(name, value), replaces=False)

    def pop(self, name: str, *default: Any) -> Any:
        value = self.get(name, *default) if default else self[name]
        del self[name]
        return value

    def clear(self) -> None:
        for name in self.keys() - {"host", *FRAMING_HEADERS}:
            del self[name]

    def _change(self, name: str, line: bytes, *, replaces: bool) -> None:
        block = _removal(name).from_block(self._block()) if replaces else self._block()
        setattr(self._message, self._attribute, block + line)


class RequestHeaders(MutableHeaders):
    """Those that go to the backend. A tenant's step leaves alone what the platform's have set."""

    __slots__ = ("_step",)

    def __init__(self, request: Request, step: "ScriptStep") -> None:
        self._message, self._attribute, self._step = request, "headers", step

    def _change(self, name: str, line: bytes, *, replaces: bool) -> None:
        request, step, removal = self._message, self._step, _removal(name)
        if removal.identity == b"host" and not (line and replaces):
            raise ValueError("a request has exactly one Host")
        if step.platform:
            request.platform_names |= {removal.identity}
        elif removal.identity in request.platform_names:
            return
        if not replaces:
            request.headers += line
        elif removal.identity in step.owned_headers:
            request.headers = removal.if_owned(request) + line
        else:
            request.headers = removal.from_block(request.headers) + line

"""What scripts can catch, and what they must not."""

from typing import TYPE_CHECKING, Any, ClassVar

import aiohttp

from phasegate_proxy.request import Reply


class PhaseError(AttributeError):
    """A hook has used a power of another phase."""


class HttpError(aiohttp.ClientOSError):
    """A call got no usable answer. `status` is what a proxy would tell its client."""

    def __init__(self, cause: str, status: int = 502) -> None:
        super().__init__(cause)
        self.status = status


class HttpTimeoutError(HttpError, TimeoutError):
    def __init__(self, cause: str) -> None:
        super().__init__(cause, 504)


class DictionaryError(Exception):
    """A shared dictionary's store is unavailable. A write may or may not have happened."""


class Overrun(BaseException):
    """A script has held the event loop past its budget."""


class Refused(BaseException):
    """The request cannot go on, whatever the hook would make of that."""

    def __init__(self, reply: Reply) -> None:
        self.reply = reply


class PhaseBound:
    """Explains the lack of a power. Type checkers see only the powers that a phase has."""

    __slots__ = ()
    _powers: ClassVar[dict[str, str]] = {}
    """Each attribute that some phase lacks or cannot set: what it allows, and which phases may."""

    if TYPE_CHECKING:

        @property
        def phase(self) -> str: ...

    else:

        def __getattr__(self, name: str) -> Any:
            raise self._lack_of(name)

    def _lack_of(self, name: str) -> AttributeError:
        if name in self._powers:
            return PhaseError(f"the {self.phase} phase cannot {self._powers[name]}")
        return AttributeError(f"{type(self).__name__} has no attribute {name!r}")

"""What scripts can catch, and what they must not."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NoReturn, TypeVar

import aiohttp

from phasegate_proxy.request import Reply

T = TypeVar("T", bound=type)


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


def withholding(powers: Mapping[str, str]) -> Callable[[T], T]:
    """Make a class explain the powers that only some of its subclasses have.

    `powers` says what each attribute allows. Type checkers see only what a phase may use.
    """

    def refuse(power: str, owner: Any, *_: object) -> NoReturn:
        raise PhaseError(f"the {owner.phase} phase cannot {power}")

    def withhold(cls: T) -> T:
        for name, power in powers.items():
            refusal = partial(refuse, power)
            setattr(cls, name, property(getattr(vars(cls).get(name), "fget", refusal), refusal))
        return cls

    return withhold

"""The building blocks of the spec: its base type and the value types that steps share."""

import re
from collections.abc import Callable, Iterator, Mapping
from typing import Annotated, ClassVar, Literal

from msgspec import Meta, Struct

from phasegate_core.expressions import compile_expression
from phasegate_core.patterns import compile_pattern
from phasegate_core.templates import compile_template

Phase = Literal["rewrite", "access", "content", "response", "log"]
PHASES: tuple[Phase, ...] = ("rewrite", "access", "content", "response", "log")

Secrets = Mapping[str, bytes]
"""Secret values by `SecretKeyRef.id`."""


class Spec(
    Struct,
    frozen=True,
    kw_only=True,
    forbid_unknown_fields=True,
    omit_defaults=True,
    rename="camel",
):
    """A part of a policy. Subclasses repeat `kw_only=True`, which is not inherited."""

    guard: ClassVar[bool] = False
    """Whether a step of this kind can refuse a request."""

    def problems(self) -> Iterator[tuple[str, str]]:
        """Mistakes that span several fields, as (field or "", message)."""
        return iter(())

    def secret_problems(self, secrets: Secrets) -> Iterator[tuple[str, str]]:
        """Why the Secret values that this part refers to are unusable, as (field, message)."""
        return iter(())


def doc(description: str) -> Meta:
    return Meta(description=description)


def checked(check: Callable[[str, Phase], object]) -> Meta:
    """Have validation call `check` on the value. It raises `ValueError` to refuse it."""
    return Meta(extra={"check": check})


def sees_response(phase: Phase) -> bool:
    return phase in ("response", "log")


_TIME_UNITS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400}
_TIME_PART = re.compile(r"([0-9]{1,9}(?:\.[0-9]{1,9})?)(ms|s|m|h|d)")
_SIZE = re.compile(r"([0-9]{1,15})(|k|M|G|Ki|Mi|Gi)")
_SIZE_UNITS = {"": 1, "k": 10**3, "M": 10**6, "G": 10**9, "Ki": 2**10, "Mi": 2**20, "Gi": 2**30}
_TOKEN = re.compile(r"[!#$%&'*+.^_`|~0-9A-Za-z-]+")
_CONTROL = re.compile(r"[\x00-\x08\x0a-\x1f\x7f]")
FRAMING_HEADERS = frozenset(
    ("connection", "content-length", "keep-alive", "te", "transfer-encoding", "upgrade", "expect")
)


def seconds(duration: str) -> float:
    if not duration or _TIME_PART.sub("", duration):
        raise ValueError(f"{duration!r} is not a duration such as 500ms, 10s, 5m, 1h or 7d")
    total = sum(float(count) * _TIME_UNITS[unit] for count, unit in _TIME_PART.findall(duration))
    if total <= 0:
        raise ValueError("a duration must be longer than zero")
    return total


def size_in_bytes(size: int | str) -> int:
    if not (found := _SIZE.fullmatch(str(size))):
        raise ValueError(f"{size!r} is not a size such as 4096, 512Ki, 10Mi or 1Gi")
    return int(found[1]) * _SIZE_UNITS[found[2]]


def _check_token(name: str, _: Phase) -> None:
    if not _TOKEN.fullmatch(name):
        raise ValueError(f"{name!r} may hold only letters, digits and punctuation such as - and _")


def check_header_name(name: str, phase: Phase) -> None:
    _check_token(name, phase)
    if name.lower() in FRAMING_HEADERS:
        raise ValueError(f"{name} belongs to the connection, so a policy cannot change it")


def _check_template(source: str, phase: Phase) -> None:
    compile_template(source, sees_response=sees_response(phase))


def _check_header_value(source: str, phase: Phase) -> None:
    if _CONTROL.search(source.strip()):
        raise ValueError("a header value cannot hold a line break or a control character")
    _check_template(source, phase)


def _expression(*, boolean: bool) -> Meta:
    return checked(
        lambda source, phase: compile_expression(
            source, sees_response=sees_response(phase), boolean=boolean
        )
    )


Duration = Annotated[str, checked(lambda text, _: seconds(text))]
Size = Annotated[int | str, checked(lambda text, _: size_in_bytes(text))]
Expression = Annotated[str, _expression(boolean=False)]
Condition = Annotated[str, _expression(boolean=True)]
Template = Annotated[str, checked(_check_template)]
Regex = Annotated[str, checked(lambda text, _: compile_pattern(text))]
Token = Annotated[str, checked(_check_token)]
HeaderName = Annotated[str, checked(check_header_name)]
HeaderValue = Annotated[str, checked(_check_header_value)]
Name = Annotated[str, Meta(min_length=1, max_length=253)]
Status = Annotated[int, Meta(ge=200, le=599)]


class DataRef(Spec, frozen=True, kw_only=True):
    """Names data in the policy's namespace. The renderer finds it and ships it with the policy."""

    source: ClassVar[Literal["Secret", "ConfigMap"]] = "Secret"

    name: Name

    def pick(self, data: Mapping[str, bytes]) -> Secrets:
        """The entries of `Policy.secrets` that come from `data`.

        `KeyError` names a missing key, and `ValueError` says why the data is unusable.
        """
        raise NotImplementedError


class SecretKeyRef(DataRef, frozen=True, kw_only=True):
    """One value of a Secret in the policy's namespace."""

    name: Annotated[Name, doc("The Secret's name.")]
    key: Annotated[Name, doc("The key within its data.")]

    @property
    def id(self) -> str:
        return f"{self.name}/{self.key}"

    def pick(self, data: Mapping[str, bytes]) -> Secrets:
        return {self.id: data[self.key]}


class ServiceRef(Spec, frozen=True, kw_only=True):
    """One port of a Service in the policy's namespace."""

    name: Annotated[Name, doc("The Service's name.")]
    port: Annotated[
        Annotated[int, Meta(ge=1, le=65535)] | str,
        doc("The port's number or name, or `*` for the first."),
    ]

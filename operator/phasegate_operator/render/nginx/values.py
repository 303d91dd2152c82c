"""Readers of annotation values. Each raises `ValueError` with what it expected."""

import re
from collections.abc import Callable
from ipaddress import ip_network
from typing import Any

from phasegate_core.patterns import compile_pattern
from phasegate_core.spec.tls import Tls
from phasegate_core.spec.validation import Reading

Parser = Callable[[str], Any]

_TRUTH = dict.fromkeys(("1", "t", "true", "on"), True) | dict.fromkeys(
    ("0", "f", "false", "off"), False
)
_SIZE = re.compile(r"([0-9]{1,12})([kmg]?)b?", re.IGNORECASE)
_SIZE_UNITS = {"": 1, "k": 2**10, "m": 2**20, "g": 2**30}
_TIME_PART = re.compile(r"([0-9]{1,9})(?![0-9])(ms|[smhdwMy]?) *")
_TIME_UNITS = {"ms": 0.001, "": 1, "s": 1, "m": 60, "h": 3600} | {
    unit: days * 86400 for unit, days in (("d", 1), ("w", 7), ("M", 30), ("y", 365))
}


def _refuse(value: str, expected: str) -> ValueError:
    return ValueError(f"{value[:100]!r} is not {expected}")


def text(value: str) -> str:
    return value


def boolean(value: str) -> bool:
    if value.lower() not in _TRUTH:
        raise _refuse(value, "true or false")
    return _TRUTH[value.lower()]


def number(value: str) -> int:
    if not re.fullmatch(r"[0-9]{1,9}", value):
        raise _refuse(value, "a whole number with no unit")
    return int(value)


def between(lowest: int, highest: int) -> Parser:
    def read(value: str) -> int:
        if not lowest <= number(value) <= highest:
            raise _refuse(value, f"from {lowest} to {highest}")
        return int(value)

    return read


def size(value: str) -> int:
    if not (found := _SIZE.fullmatch(value)):
        raise _refuse(value, "a size such as 4096, 512k, 8m or 1g")
    if (total := int(found[1]) * _SIZE_UNITS[found[2].lower()]) >= 2**63:
        raise _refuse(value, "a size below 8 EiB")
    return total


def seconds(value: str) -> float | None:
    """nginx's time, such as `1h 30m`. None if it is not one."""
    if not value or _TIME_PART.sub("", value):
        return None
    return sum(int(count) * _TIME_UNITS[unit] for count, unit in _TIME_PART.findall(value))


def duration(value: str) -> str:
    """nginx's time, as a policy spells it."""
    if not (total := seconds(value)) or total >= 10**9:
        raise _refuse(value, "a time such as 30s, 5m or 1h")
    return f"{total:.3f}".rstrip("0").removesuffix(".") + "s"


def matching(pattern: str, expected: str) -> Parser:
    matches = re.compile(pattern).fullmatch

    def read(value: str) -> str:
        if not matches(value):
            raise _refuse(value, expected)
        return value

    return read


def one_of(*choices: str) -> Parser:
    by_lower_case = {choice.lower(): choice for choice in choices}

    def read(value: str) -> str:
        if value.lower() not in by_lower_case:
            raise _refuse(value, f"one of {', '.join(choices)}")
        return by_lower_case[value.lower()]

    return read


def listed(item: Parser, separators: str = r"[,\s]+") -> Parser:
    def read(value: str) -> list[Any]:
        if parts := [part.strip() for part in re.split(separators, value) if part.strip()]:
            return list(map(item, parts))
        raise _refuse(value, "a list with an entry")

    return read


def _network(value: str) -> str:
    try:
        return str(ip_network(value, strict=False))
    except ValueError:
        raise _refuse(value, "an address or a network such as 10.0.0.0/8") from None


def ciphers(value: str) -> str:
    if Reading(Tls, {"ciphers": value}).mistakes:
        raise _refuse(value, "an OpenSSL cipher list")
    return value


def regex(value: str) -> str:
    compile_pattern(line(value))
    return value


def pair(value: str) -> list[str]:
    """`FROM TO`, or nothing for `off`."""
    if value != "off" and len(value.split()) != 2:
        raise _refuse(value, "`off`, or the old and the new value with a space between")
    return [] if value == "off" else value.split()


def cache_rule(value: str) -> tuple[list[int], str]:
    """Statuses and their lifetime, as in `200 202 5m`."""
    words = value.split()
    statuses = [int(word) for word in words[:-1] if re.fullmatch("[2-4][0-9][0-9]", word)]
    if "any" in words:
        return [*range(200, 300), 401, 403], duration(" ".join(words[words.index("any") + 1 :]))
    return statuses or [200], duration(" ".join(words[len(statuses) :]))


networks = listed(_network)
statuses = listed(between(300, 599))
server_name = matching(r"[A-Za-z0-9._-]{1,253}", "a domain name")
token = matching(r"[!#$%&'*+.^_`|~0-9A-Za-z-]{1,253}", "a name of letters, digits and - or _")
tokens = listed(token)
line = matching(r"[^\x00-\x1f\x7f]{1,1024}", "one line of up to 1024 characters")
path = matching(r"/[!-~]*", "a path that starts with /")
url = matching(r"(https?|\$scheme|\$\{scheme\})://[!-~]+", "a URL that starts with http(s)://")
location = matching(r"(/|\$|[a-z][a-z0-9+.-]*://)[!-~]*", "a URL or a path")
host = matching(r"(?i)(\*\.)?[a-z0-9][a-z0-9-]*(\.[a-z0-9][a-z0-9-]*)*", "a host name")
reference = matching(r"([a-z0-9-]+/)?[a-z0-9][a-z0-9.-]{0,252}", "NAME or NAMESPACE/NAME")

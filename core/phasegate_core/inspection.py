"""What `explain`, `status` and `top` ask of running proxies, and the answers.

The command posts a `Question` to `PATH` on an admin port and gets a `Report`. An operator passes
the question down the feed to its proxies, and a proxy to its workers.
"""

import hmac
import math
from collections import Counter
from collections.abc import Awaitable, Callable, Mapping
from http import HTTPStatus
from typing import Annotated

import msgspec
from msgspec import Meta, Struct, field

from phasegate_core.explanation import Explain, Explanation, Part, Problem

PATH = "/inspect/v1"
TOKEN_HEADER = "X-Phasegate-Token"
TOKEN_FILE = "admin-token"
"""In a proxy's credentials."""
ADDRESS_ANNOTATION = "phasegate.dev/admin"
"""On the Lease: its holder's admin port, as `pod/NAME:PORT` or `HOST:PORT`."""
MAX_BYTES = 2**20
PATIENCE = 4.0
"""How long a worker has to answer. Each party further out waits a second longer."""

_CLASSES_PER_E = 20
"""Latency classes are logarithmic: this many span a factor of e, so each is 5% wide."""


class Survey(Part, kw_only=True, tag=True):
    pass


class Watch(Part, kw_only=True, tag=True):
    seconds: Annotated[float, Meta(gt=0, le=60)]


Question = Explain | Survey | Watch


class ScriptFailure(Part, kw_only=True):
    """Why a worker cannot load a script's newest revision."""

    digest: str
    cause: str
    running: str | None = None
    """The digest of the revision that it runs instead."""


class ProxyStatus(Part, kw_only=True, tag=True):
    release: str = ""
    version: int = 0
    ready: bool = False
    workers: int = 0
    uptime_seconds: int = 0
    hosts: int = 0
    closed_locations: int = 0
    shards: dict[str, str | None] = field(default_factory=dict)
    """What is wrong with each Redis primary, if anything."""
    expiring_certificates: dict[str, int] = field(default_factory=dict)
    """When each Secret's certificate ends, in Unix time."""
    script_failures: dict[str, ScriptFailure] = field(default_factory=dict)


def worst_failures(statuses: list[ProxyStatus]) -> dict[str, ScriptFailure]:
    found = [entry for status in statuses for entry in status.script_failures.items()]
    return dict(sorted(found, key=lambda entry: entry[1].running is None))


class Load(Struct, rename="camel"):
    """Requests to one location."""

    host: str
    path: str
    ingress: str
    requests: int = 0
    refused: int = 0
    client_errors: int = 0
    server_errors: int = 0
    latencies: dict[int, int] = field(default_factory=dict)
    """Counts by `latency_class`."""

    def add(self, other: "Load") -> None:
        self.requests += other.requests
        self.refused += other.refused
        self.client_errors += other.client_errors
        self.server_errors += other.server_errors
        self.latencies = dict(Counter(self.latencies) + Counter(other.latencies))

    def quantile(self, share: float) -> float | None:
        """In seconds, to within 3%."""
        left = share * sum(self.latencies.values())
        for rank, count in sorted(self.latencies.items()):
            if (left := left - count) <= 0:
                return math.exp((rank + 0.5) / _CLASSES_PER_E) / 1e6
        return None


def latency_class(seconds: float) -> int:
    return int(math.log(max(seconds * 1e6, 1)) * _CLASSES_PER_E)


class LimitedKey(Part, kw_only=True):
    step: str
    key: str
    refusals: int


class Activity(Part, kw_only=True, tag=True):
    total: Load = field(default_factory=lambda: Load("", "", ""))
    locations: list[Load] = field(default_factory=list)
    limited_keys: list[LimitedKey] = field(default_factory=list)

    @classmethod
    def sum(cls, parts: list["Activity"], most: int) -> "Activity":
        """Only the `most` busiest locations and keys are kept."""
        whole = cls()
        loads: dict[tuple[str, str, str], Load] = {}
        refusals = Counter[tuple[str, str]]()
        for part in parts:
            whole.total.add(part.total)
            for load in part.locations:
                name = (load.host, load.path, load.ingress)
                loads.setdefault(name, Load(*name)).add(load)
            for limited in part.limited_keys:
                refusals[limited.step, limited.key] += limited.refusals
        whole.locations = sorted(loads.values(), key=lambda load: -load.requests)[:most]
        whole.limited_keys = [
            LimitedKey(step=step, key=key, refusals=count)
            for (step, key), count in refusals.most_common(most)
        ]
        return whole


class Failure(Part, kw_only=True, tag=True):
    message: str


Answer = Explanation | ProxyStatus | Activity | Failure


class Report(Part, kw_only=True):
    operator: str | None = None
    """None if a proxy was asked directly."""
    version: int = 0
    proxies: dict[str, Answer] = field(default_factory=dict)
    problems: list[Problem] = field(default_factory=list)


class Inquiry(Struct, tag=True):
    number: int
    question: Question


class Finding(Struct, tag=True):
    """The reply to the `Inquiry` of the same number."""

    number: int
    answer: Answer
    proxy: str = ""


def duration(question: Question) -> float:
    """How long it takes at the least to answer."""
    return question.seconds if isinstance(question, Watch) else 0.0


class RefusedError(Exception):
    """Why an admin port will not answer a question."""

    def __init__(self, status: HTTPStatus, message: str) -> None:
        super().__init__(message)
        self.status = status


async def read_question(
    headers: Mapping[str, str], read_body: Callable[[], Awaitable[bytes]], token: bytes
) -> Question:
    """Raises `RefusedError`. The body is left unread unless the token is right."""
    sent = headers.get(TOKEN_HEADER, "").encode(errors="surrogateescape")
    if not (token and hmac.compare_digest(sent, token)):
        raise RefusedError(HTTPStatus.UNAUTHORIZED, "the admin token is missing or wrong")
    try:
        question: Question = _decode_question(await read_body())
    except msgspec.DecodeError as error:
        raise RefusedError(HTTPStatus.BAD_REQUEST, str(error)) from None
    return question


def local_token_file(environment: Mapping[str, str], port: int | str) -> str:
    """Where this user's `phasegate run` keeps the token for its admin port."""
    return f"{environment.get('XDG_STATE_HOME') or '~/.local/state'}/phasegate/admin-{port}"


_decode_question = msgspec.json.Decoder(Question).decode

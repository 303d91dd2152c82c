"""Settings of the `cors` step."""

import re
from typing import Annotated

from msgspec import Meta

from phasegate_core.spec.fields import Spec, Token, checked, doc, seconds

_ORIGIN = re.compile(
    r"\*|[a-z][a-z0-9+.-]*://(?:(?:\*\.)?[a-z0-9_-]+(?:\.[a-z0-9_-]+)*|\[[0-9a-f:]+\])(?::\d+)?/?",
    re.IGNORECASE | re.ASCII,
)


def check_origin(origin: str) -> None:
    if not _ORIGIN.fullmatch(origin):
        raise ValueError(
            f"{origin[:100]!r} is not an origin such as https://example.com, https://*.example.com"
            " or *"
        )


def max_age_seconds(duration: str) -> int:
    return 0 if duration == "0s" else int(seconds(duration))


class Cors(Spec, frozen=True, kw_only=True):
    """Answers preflights before any guard, and puts CORS headers on every response."""

    allow_origins: Annotated[
        list[Annotated[str, checked(lambda origin, _: check_origin(origin))]],
        Meta(min_length=1),
        doc("Origins such as https://example.com. `*.` stands for one label, and `*` for any."),
    ]
    allow_methods: Annotated[
        list[Token], doc("By default GET, HEAD, POST, PUT, PATCH and DELETE.")
    ] = []
    allow_headers: Annotated[
        list[Token], doc("Request headers that pages may send. By default, any they ask for.")
    ] = []
    expose_headers: Annotated[list[Token], doc("Response headers that pages may read.")] = []
    allow_credentials: Annotated[
        bool, doc("Lets pages send cookies. Browsers never do so for the origin `*`.")
    ] = False
    max_age: Annotated[
        str,
        checked(lambda text, _: max_age_seconds(text)),
        doc("How long a browser may keep a preflight's answer. `0s` is not at all."),
    ] = "1h"
    any_options: Annotated[
        bool, doc("As ingress-nginx: answer any OPTIONS, and send all headers on every response.")
    ] = False

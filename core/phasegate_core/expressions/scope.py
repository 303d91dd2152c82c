"""What an expression can see of a request, and the ways in which it can fail."""

import re
from collections.abc import Callable
from typing import Any, Protocol

from cel_expr_python import cel

from phasegate_core.paths import Path
from phasegate_core.patterns import GaveUpError


class ExpressionError(ValueError):
    """The text is not a valid expression for the place where it stands."""


class EvaluationError(Exception):
    """The expression has no value for this request, for instance because a claim is absent."""


class UndecidedError(EvaluationError, GaveUpError):
    """A pattern in the expression gave up. Before the content phase, that ends the request."""


class Scope(Protocol):
    """The part of a request that is not simply looked up by name (see `VARIABLES`)."""

    path: Path
    pattern_seconds: float

    @property
    def client_ip(self) -> str: ...

    def header(self, name: str, as_received: bool = False) -> str:
        """Raises `KeyError`."""

    def cookie(self, name: str) -> str:
        """Raises `KeyError`."""

    def switch(self, dictionary: str, key: str) -> object:
        """What an administrator has set, or else false."""


Evaluator = Callable[[Scope], Any]

TEXT = cel.Type.STRING
_TEXTS = cel.Type.Map(TEXT, TEXT)
_VALUES = cel.Type.Map(TEXT, cel.Type.DYN)

# The name in an expression, its type, and the request attribute that holds its value.
VARIABLES = {
    "request.method": (TEXT, "method_name"),
    "request.host": (TEXT, "host"),
    "request.path": (TEXT, "path.text"),
    "request.originalPath": (TEXT, "original_path.text"),
    "request.target": (TEXT, "target_text"),
    "request.rawQuery": (TEXT, "query_text"),
    "request.authority": (TEXT, "authority"),
    "request.id": (TEXT, "id_text"),
    "request.unixTime": (TEXT, "unix_time"),
    "request.protocol": (TEXT, "protocol"),
    "request.serviceName": (TEXT, "service_name"),
    "request.servicePort": (TEXT, "service_port"),
    "request.originalHeaders": (_TEXTS, "received_header_map"),
    "request.scheme": (TEXT, "scheme"),
    "request.headers": (_TEXTS, "header_map"),
    "request.query": (_TEXTS, "query_map"),
    "request.cookies": (_TEXTS, "cookie_map"),
    "client.ip": (TEXT, "client_ip"),
    "client.behindUntrustedProxy": (cel.Type.BOOL, "is_behind_untrusted_proxy"),
    "client.cert": (_VALUES, "client_cert"),
    "claims": (_VALUES, "claims"),
    "vars": (_VALUES, "vars"),
    "response.status": (cel.Type.INT, "status"),
    "response.headers": (_TEXTS, "response_header_map"),
}

VARIABLE_NAME = re.compile(r"\b(?:(?:request|client|response)\.\w+|claims|vars)\b")

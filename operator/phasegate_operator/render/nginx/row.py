"""What the table says about one annotation, and what a translation finds out about it."""

from typing import Literal

from msgspec import Struct

from phasegate_operator.render.nginx.values import Parser

PREFIX = "nginx.ingress.kubernetes.io/"


def field_of(name: str) -> str:
    return f"metadata.annotations.{PREFIX}{name}"


class Row(Struct, frozen=True):
    name: str
    parse: Parser
    effect: str
    default: str = ""
    differs: str = ""
    """How its effect departs from that under ingress-nginx."""
    differs_if: str = ""
    """A pattern for the values that `differs` is about."""
    support: Literal["applied", "unneeded", "unsupported"] = "applied"
    guard: bool = False
    """It could refuse a request, so the Ingress closes if it cannot be applied."""
    needs: str = ""
    """Without this it has no effect."""
    key: str = ""
    """The key of the controller ConfigMap that gives its default."""
    alias_of: str = ""
    routing: bool = False
    """It changes the routes themselves, so no GatewayPolicy can take its place."""


Verdict = Literal["works", "differs", "attention"]


class Finding(Struct, frozen=True):
    name: str
    """The annotation, without `PREFIX`."""
    verdict: Verdict
    message: str = ""
    closes: bool = False

"""Annotations under a prefix that is nearly ingress-nginx's, such as its older one."""

from collections.abc import Iterator, Mapping
from difflib import SequenceMatcher

from phasegate_operator.render.interface import Problem
from phasegate_operator.render.nginx.row import PREFIX
from phasegate_operator.render.nginx.table import ROWS

_LIKENESS = 0.87
"""Takes in `ingress.kubernetes.io/`, but not another controller's `alb.ingress.kubernetes.io/`."""
_ACCESS_CHECKS = ("-source-range", "auth-type", "auth-url", "auth-tls-secret")


def misplaced_annotations(annotations: Mapping[str, str]) -> Iterator[Problem]:
    """An access check among them is an error: ingress-nginx can be set to read any prefix."""
    for written, value in annotations.items():
        name = written.rpartition("/")[2]
        # Charts often give an annotation under both prefixes.
        if name not in ROWS or PREFIX + name in annotations or not value:
            continue
        prefix = written.removesuffix(name)[:64].lower()
        if SequenceMatcher(None, prefix, PREFIX).ratio() >= _LIKENESS:
            yield Problem(
                "error" if name.endswith(_ACCESS_CHECKS) else "warning",
                "Unsupported",
                f"metadata.annotations.{written}",
                f"is not read under this prefix; did you mean {PREFIX}{name}?",
            )

"""ingress-nginx's annotations. None is applied, and none is passed over in silence."""

import re
from collections.abc import Mapping

from phasegate_operator.render.interface import Problem

_PREFIX = "nginx.ingress.kubernetes.io/"
_GUARDS = re.compile(
    r"auth-.*|.*-source-range|limit-(rps|rpm|connections)|global-rate-limit|.*-snippet"
    r"|enable-(modsecurity|owasp-core-rules)|ssl-passthrough|(permanent|temporal)-redirect"
)
_OFF = ("", "false", "f", "off")


def annotation_problems(annotations: Mapping[str, str]) -> list[Problem]:
    """An error for each annotation that could guard access, and a warning for each other one."""
    problems = []
    for name, value in annotations.items():
        if not name.startswith(_PREFIX):
            continue
        field = f"metadata.annotations.{name}"
        if _GUARDS.fullmatch(name.removeprefix(_PREFIX)) and value.strip().lower() not in _OFF:
            message = "is not supported and could guard access; use a GatewayPolicy instead"
            problems.append(Problem("error", "Unsupported", field, message))
        else:
            problems.append(Problem("warning", "Unsupported", field, "has no effect here"))
    return problems

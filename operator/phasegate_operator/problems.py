"""The renderer's problems as `status` and `explain` list them."""

from collections.abc import Iterable, Mapping

from phasegate_core import explanation
from phasegate_operator.render import ObjectKey, Problem


def listed(problems: Mapping[ObjectKey, Iterable[Problem]]) -> list[explanation.Problem]:
    """Errors first."""
    entries = [
        explanation.Problem(object=str(key), severity=problem.severity, message=str(problem))
        for key, of_object in list(problems.items())
        for problem in of_object
    ]
    return sorted(entries, key=lambda entry: (entry.severity, entry.object))

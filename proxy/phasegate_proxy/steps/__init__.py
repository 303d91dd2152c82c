"""One module for each kind of step, named after it, with `build(settings, context) -> Action`.

A module whose step sets request headers also has `owned_headers(settings)`. The pipeline removes
those from every request, whether or not the step runs. One whose step also changes the response
has `build_response(settings, context) -> Action | None`.
"""

import re
from importlib import import_module
from types import ModuleType


def module_of(kind: str) -> ModuleType:
    return import_module(f"{__name__}.{re.sub('(?=[A-Z])', '_', kind).lower()}")

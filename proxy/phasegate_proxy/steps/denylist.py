"""Refuses a request whose key is on a list."""

from phasegate_core.expressions import EvaluationError, UndecidedError, compile_expression
from phasegate_core.lists import read_words
from phasegate_core.spec.access import Denylist
from phasegate_core.spec.refs import each
from phasegate_core.templates import as_text
from phasegate_proxy.conditions import under_each_reading
from phasegate_proxy.request import Reply, Request, refusal
from phasegate_proxy.steps.context import Action, StepContext

_LISTED = refusal(403)
_NO_KEY = refusal(403, "the request lacks the value that a deny list checks")


def build(settings: Denylist, context: StepContext) -> Action:
    key_of = compile_expression(settings.key)
    listed = set(settings.values).union(
        *(read_words(ref.values(context.secrets)) for ref in each(settings.config_map_ref))
    )
    if_missing = _NO_KEY if settings.if_missing == "deny" else None

    def judge(request: Request) -> Reply | None:
        try:
            key = key_of(request)
            if type(key) is str:
                return _LISTED if key in listed else None
            if key is None:
                return if_missing
            members = key if isinstance(key, list) else [key]
            texts = (as_text(member).decode() for member in members if member is not None)
            return None if listed.isdisjoint(texts) else _LISTED
        except UndecidedError:
            raise
        except EvaluationError:
            return if_missing

    return lambda request: next(filter(None, under_each_reading(judge, request)), None)

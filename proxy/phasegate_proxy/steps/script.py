"""Runs a script's hook. The work is in `phasegate_proxy.scripts`."""

from phasegate_core.spec.script import Script
from phasegate_proxy.steps.context import Action, StepContext


def build(settings: Script, context: StepContext) -> Action:
    if context.services.scripts is None:
        raise LookupError("this process runs no scripts")
    return context.services.scripts.build(settings, context)

"""Logs only a share of requests."""

from random import random

from phasegate_core.spec.observing import Sample
from phasegate_proxy.request import Request
from phasegate_proxy.steps.context import Action, StepContext


def build(settings: Sample, context: StepContext) -> Action:
    def sample(request: Request) -> None:
        request.is_logged = random() * 100 < settings.percent

    return sample

"""Step ids. They name counters, so reordering steps or editing an allowance keeps them."""

from collections import Counter
from collections.abc import Iterator
from hashlib import sha256

import msgspec

from phasegate_core import snapshot
from phasegate_core.spec.fields import PHASES, seconds
from phasegate_core.spec.policy import PolicySpec, Step


def identified_steps(policy_id: str, spec: PolicySpec) -> Iterator[snapshot.Step]:
    for phase in PHASES:
        if not (steps := spec.steps(phase)):
            continue
        spelt = [msgspec.to_builtins(step) for step in steps]
        ids, seen = {}, Counter[str]()
        # Steps that count the same thing are numbered by content, not by position.
        for index in sorted(range(len(steps)), key=lambda index: msgspec.json.encode(spelt[index])):
            identity = _identity(steps[index])
            ids[index] = f"{identity}:{seen[identity]}" if seen[identity] else identity
            seen[identity] += 1
        for index, step_spec in enumerate(spelt):
            yield snapshot.Step(phase=phase, id=f"{policy_id}/{phase}{ids[index]}", spec=step_spec)


def _identity(step: Step) -> str:
    """The step's name, or else what it counts: which requests, by what key, over what time."""
    if step.name:
        return f"/{step.name}"
    per = getattr(step.settings, "per", None)
    counted = (step.when, getattr(step.settings, "key", None), per and seconds(per))
    return f":{step.kind}:{sha256(msgspec.json.encode(counted)).hexdigest()[:12]}"

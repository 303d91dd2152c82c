"""Puts the renderer's verdicts in Kubernetes' words: conditions and Events. It does no I/O."""

import hashlib
from collections.abc import Sequence
from typing import Any

from phasegate_operator.render.interface import API_VERSIONS, Manifest, ObjectKey, Problem, Status

_MESSAGE_LENGTH = 1024


def policy_status(old: Manifest, verdict: Status, acknowledged: bool, now: str) -> dict[str, Any]:
    """The status that a policy should have. It equals `old` if nothing has changed."""
    previous = {condition["type"]: condition for condition in old.get("conditions", ())}

    def condition(kind: str, holds: bool, reason: str, message: str) -> dict[str, Any]:
        status = str(holds)
        before = previous.get(kind, {})
        unchanged = before.get("status") == status
        return {
            "type": kind,
            "status": status,
            "reason": reason,
            "message": message[:_MESSAGE_LENGTH],
            "observedGeneration": verdict.generation,
            "lastTransitionTime": before.get("lastTransitionTime", now) if unchanged else now,
        }

    def unless(problems: Sequence[Problem], kind: str, message: str) -> dict[str, Any]:
        if problems:
            return condition(kind, False, problems[0].reason, "; ".join(map(str, problems)))
        return condition(kind, True, kind, message)

    # What proxies acknowledged to an earlier leader still stands.
    earlier = previous.get("Programmed", {})
    acknowledged = acknowledged or (
        earlier.get("status") == "True" and earlier.get("observedGeneration") == verdict.generation
    )
    if not verdict.applied:
        why = "; ".join(map(str, verdict.problems)) or "This revision is not in force"
        programmed = condition("Programmed", False, "NotApplied", why)
    elif acknowledged:
        programmed = condition("Programmed", True, "Programmed", "The proxies have this revision")
    else:
        programmed = condition("Programmed", False, "Pending", "Waiting for the proxies")
    valid = "; ".join(["The policy is valid", *(f"warning: {each}" for each in verdict.cautions)])
    return {
        "observedGeneration": verdict.generation,
        "conditions": [
            unless(verdict.rejections, "Accepted", valid),
            unless(verdict.unresolved, "ResolvedRefs", "Everything that it refers to is usable"),
            programmed,
        ],
    }


def warning_event(
    key: ObjectKey, verdict: Status, problem: Problem, now: str
) -> tuple[ObjectKey, dict[str, Any]]:
    """The Event's name follows from its content, so that a new leader does not repeat it."""
    content = f"{verdict.uid} {verdict.generation} {problem.reason} {problem}"
    name = f"{key.name[:200].rstrip('.-')}.{hashlib.sha256(content.encode()).hexdigest()[:16]}"
    return ObjectKey("Event", key.namespace or "default", name), {
        "involvedObject": {
            "apiVersion": API_VERSIONS[key.kind],
            "kind": key.kind,
            "namespace": key.namespace,
            "name": key.name,
            "uid": verdict.uid,
        },
        "type": "Warning",
        "reason": problem.reason,
        "message": str(problem)[:_MESSAGE_LENGTH],
        "source": {"component": "phasegate"},
        "firstTimestamp": now,
        "lastTimestamp": now,
        "count": 1,
    }

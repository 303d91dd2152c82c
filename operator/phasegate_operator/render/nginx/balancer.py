"""Keeps address checks shut behind a load balancer that the proxy does not trust.

The ConfigMap can say that clients' addresses come in `X-Forwarded-For`, but only `--trusted-proxy`
makes the proxy believe that header. Without it the balancer's own address would be judged, and an
allow list of private ranges would admit everyone.
"""

import re
from collections.abc import Mapping
from typing import Any

_READS_ADDRESS = re.compile(r"\bclient\.(?:ip|inCidr)\b")
_REFUSAL = {
    "status": 403,
    "body": "403 Forbidden: the client's address is unknown, because X-Forwarded-For came from "
    "a peer that is not in --trusted-proxy\n",
}


def guard_before(
    step: Mapping[str, Any], phase: str, configured: Mapping[str, Any]
) -> dict[str, Any] | None:
    """A step that refuses the requests for which `step` would judge a balancer's address."""
    is_expected = configured.get("use-forwarded-headers") or configured.get("enable-real-ip")
    if not is_expected or configured.get("use-proxy-protocol") or phase in ("response", "log"):
        return None
    tests = ["client.behindUntrustedProxy"]
    if networks := configured.get("proxy-real-ip-cidr"):
        tests.append(f"{networks}.exists(network, client.inCidr(network))")
    if not _READS_ADDRESS.search(when := step.get("when") or ""):
        if not any("ip" in each for each in step.get("anyOf", [step])):
            return None
        tests += [f"({when})"] if when else []
    if phase == "rewrite":
        return {"when": " && ".join(tests), "respond": _REFUSAL}
    return {"when": " && ".join(tests), "require": "false", "onDeny": _REFUSAL}

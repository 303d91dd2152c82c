"""Keeps address checks shut behind a load balancer that the proxy does not trust.

The ConfigMap can say that clients' addresses come in `X-Forwarded-For`, but only `--trusted-proxy`
makes the proxy believe that header. Without it the balancer's own address would be judged, and an
allow list of private ranges would admit everyone.
"""

import re
from collections.abc import Mapping
from typing import Any

from phasegate_core.expressions import MAX_LENGTH
from phasegate_operator.render.nginx.variables import is_within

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
    when = step.get("when") or ""
    if _READS_ADDRESS.search(when):
        when = ""
    elif not (
        any("ip" in each for each in step.get("anyOf", [step]))
        or any(map(_READS_ADDRESS.search, step.get("set", {}).values()))
    ):
        return None
    test, balancers = "client.behindUntrustedProxy", configured.get("proxy-real-ip-cidr")
    # Leaving out a condition that does not fit can only refuse more.
    for narrower in filter(None, (when, balancers and is_within(balancers))):
        if len(both := f"{test} && ({narrower})") <= MAX_LENGTH:
            test = both
    if phase == "rewrite":
        return {"when": test, "respond": _REFUSAL}
    return {"when": test, "require": "false", "onDeny": _REFUSAL}

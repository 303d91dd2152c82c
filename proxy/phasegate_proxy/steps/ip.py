"""Admits or refuses a client by its address."""

from bisect import bisect_right
from socket import AF_INET, AF_INET6, inet_pton

from phasegate_core.networks import IPV4, edges, read_network, read_networks
from phasegate_core.spec.access import Ip
from phasegate_core.spec.fields import Secrets
from phasegate_core.spec.refs import ConfigMapRefs, each
from phasegate_proxy.request import Reply, Request, refusal
from phasegate_proxy.steps.context import Action, StepContext

_FORBIDDEN = refusal(403, "this address is not allowed")


def build(settings: Ip, context: StepContext) -> Action:
    denied = _edges(settings.deny, settings.deny_from, context.secrets)
    allowed = _edges(settings.allow or [], settings.allow_from, context.secrets)
    if not (settings.allow or settings.allow_from):
        allowed = [0]

    def judge(request: Request) -> Reply | None:
        text = request.client_ip
        if ":" in text:
            address = int.from_bytes(inet_pton(AF_INET6, text))
        else:
            address = IPV4 | int.from_bytes(inet_pton(AF_INET, text))
        if bisect_right(denied, address) & 1 or not bisect_right(allowed, address) & 1:
            return _FORBIDDEN
        return None

    return judge


def _edges(written: list[str], refs: ConfigMapRefs, secrets: Secrets) -> list[int]:
    spans = [read_network(text.strip()) for text in written]
    for ref in each(refs):
        spans += read_networks(ref.values(secrets))
    return edges(spans)

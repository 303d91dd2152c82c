"""Admits or refuses a client by its address."""

from bisect import bisect_right
from socket import AF_INET, AF_INET6, inet_pton

from phasegate_core.networks import pack, read_network, unpack
from phasegate_core.spec.access import Ip, NetworksRefs
from phasegate_core.spec.fields import Secrets
from phasegate_core.spec.refs import each
from phasegate_proxy.request import Reply, Request, refusal
from phasegate_proxy.steps.context import Action, StepContext

_FORBIDDEN = refusal(403, "this address is not allowed")
_IPV4 = inet_pton(AF_INET6, "::ffff:0.0.0.0")[:-4]


def build(settings: Ip, context: StepContext) -> Action:
    denied = _sets(settings.deny, settings.deny_from, context.secrets)
    allowed = _sets(settings.allow or [], settings.allow_from, context.secrets)
    others = _FORBIDDEN if settings.allow or settings.allow_from else None

    def judge(request: Request) -> Reply | None:
        text = request.client_ip
        address = inet_pton(AF_INET6, text) if ":" in text else _IPV4 + inet_pton(AF_INET, text)
        for edges in denied:
            if bisect_right(edges, address) & 1:
                return _FORBIDDEN
        for edges in allowed:
            if bisect_right(edges, address) & 1:
                return None
        return others

    return judge


def _sets(written: list[str], refs: NetworksRefs, secrets: Secrets) -> list[list[bytes]]:
    """Each is the sorted edges of its ranges: an address with an odd number below it is inside."""
    packed = [pack(map(read_network, written)), *(secrets[ref.id] for ref in each(refs))]
    return [unpack(edges) for edges in packed if edges]

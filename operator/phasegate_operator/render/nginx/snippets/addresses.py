"""`allow` and `deny`, where the first rule that matches decides."""

from ipaddress import IPv4Network, IPv6Network, ip_network
from typing import Any

from phasegate_operator.render.nginx.snippets.syntax import Directive, UntranslatedError

_EVERYONE = (ip_network("0.0.0.0/0"), ip_network("::/0"))
_MAX_COMPARISONS = 20_000


class AddressRules:
    """The same verdicts as two lists, of which the deny list is asked first."""

    def __init__(self) -> None:
        self._allowed: list[IPv4Network | IPv6Network] = []
        self._denied: list[IPv4Network | IPv6Network] = []
        self._comparisons = 0
        self._settled = False
        self._denies_the_rest = False

    def __bool__(self) -> bool:
        return bool(self._settled or self._allowed or self._denied)

    def add(self, directive: Directive) -> None:
        (written,) = directive.expect(1)
        networks = _EVERYONE if written == "all" else (ip_network(written, strict=False),)
        if self._settled:
            return
        self._settled = written == "all"
        if directive.name == "allow":
            self._allowed += networks
        elif self._settled:
            self._denies_the_rest = True
        else:
            self._denied += self._not_yet_allowed(networks[0])

    @property
    def allowed(self) -> list[str]:
        return list(map(str, self._allowed))

    def as_step(self) -> dict[str, list[str]]:
        """The settings of an `ip` step. Empty if nobody is refused."""
        if self._denies_the_rest and not self._allowed:
            return {"deny": list(map(str, _EVERYONE))}
        lists = {
            "allow": self.allowed if self._denies_the_rest else [],
            "deny": list(map(str, self._denied)),
        }
        return {name: networks for name, networks in lists.items() if networks}

    def _not_yet_allowed(self, network: IPv4Network | IPv6Network) -> list[Any]:
        parts: list[Any] = [network]
        for allowed in self._allowed:
            self._comparisons += len(parts) or 1
            if self._comparisons > _MAX_COMPARISONS:
                raise UntranslatedError("follows too many `allow` rules; put each `deny` first")
            parts = [rest for part in parts for rest in _without(part, allowed)]
        return parts


def _without(network: Any, other: Any) -> list[Any]:
    if network.version != other.version or not network.overlaps(other):
        return [network]
    return [] if network.subnet_of(other) else list(network.address_exclude(other))

"""Which rule takes a request, and why the others do not. The real router judges each one."""

from collections.abc import Iterator, Mapping
from itertools import takewhile
from typing import Any, cast

from msgspec.structs import replace

from phasegate_core.explanation import Rule
from phasegate_core.snapshot import ANY_HOST, UNMATCHED, Host, Location
from phasegate_proxy.router import Route, Router

MOST_LISTED = 12
_MOST_JUDGED = 500


class Rules:
    """Those of every host that could serve `name`."""

    def __init__(self, hosts: Mapping[str, Host], name: str) -> None:
        keys = (name, f"*.{name.partition('.')[2]}", ANY_HOST, UNMATCHED)
        self.hosts = {key: hosts[key] for key in keys if key in hosts}
        self._name = name
        self._router = _router(self.hosts)

    @property
    def tls_host(self) -> Host:
        """The host whose settings a TLS handshake for the name gets."""
        return next((self.hosts[key] for key in self._router.keys_for(self._name)), Host())

    def location(self, path: str) -> Location:
        return self._router.find(self._name, path).location

    def winner(self, path: str) -> Rule | None:
        route = self._router.find(self._name, path)
        for key, host in self.hosts.items():
            if host is route.host and (route.location.source or route.location.closed):
                return _rule(key, host, route.location, route.location.closed or "")
        return None

    def losers(self, path: str) -> tuple[list[Rule], int]:
        """The closest of them, and how many more there are."""
        won, winner = self.location(path), self.winner(path)
        others = [entry for entry in self._all() if entry[2] is not won and entry[2].source]
        others.sort(key=lambda entry: -_likeness(entry[2].path, path))
        judged = [(self._matches(*entry, path), *entry) for entry in others[:_MOST_JUDGED]]
        judged.sort(key=lambda entry: not entry[0])
        listed = []
        for matches, key, host, location in judged[:MOST_LISTED]:
            rule = _rule(key, host, location, "")
            rule.reason = self._outranked(rule, winner) if matches else _mismatch(rule, path)
            listed.append(rule)
        return listed, len(others) - len(listed)

    def _all(self) -> Iterator[tuple[str, Host, Location]]:
        for key, host in self.hosts.items():
            for location in filter(None, (*host.locations, host.fallback)):
                yield key, host, location

    def _matches(self, key: str, host: Host, location: Location, path: str) -> bool:
        if location is host.fallback:
            return True
        alone = _router({key: replace(host, locations=(location,), fallback=None)})
        return alone.find(self._name, path).location is location

    def _outranked(self, rule: Rule, winner: Rule | None) -> str:
        usable = self._router.keys_for(self._name)
        if winner is None or rule.host not in (*usable, UNMATCHED):
            owner = self.hosts[rule.host].owner
            return f"its namespace, {owner}, does not own {usable[0] if usable else self._name}"
        if rule.match == "default" and winner.match != "default":
            return "a default backend takes only what no path matches"
        if rule.host != winner.host:
            return f"it matches, but the host {winner.host} is more specific"
        if winner.match == "exact":
            return "it matches, but an exact path comes first"
        if winner.match == "regex" and rule.match != "regex":
            return "it matches, but a pattern comes first"
        rank = "is longer" if len(winner.path) > len(rule.path) else "comes first"
        return f"it matches, but {winner.path} {rank}"


def _router(hosts: Mapping[str, Host]) -> Router:
    """One whose routes hold only the host and the location."""
    unused = cast(Any, None)
    return Router(hosts, lambda _, host, location: Route(host, location, unused, None, unused))


def _likeness(one: str, other: str) -> int:
    return sum(takewhile(bool, map(str.__eq__, one.lower(), other.lower())))


def _rule(key: str, host: Host, location: Location, reason: str) -> Rule:
    match = "default" if location is host.fallback else location.match
    return Rule(host=key, path=location.path, match=match, ingress=location.source, reason=reason)


def _mismatch(rule: Rule, path: str) -> str:
    if rule.match == "regex":
        return "the pattern does not match"
    if rule.match == "exact":
        if rule.path.rstrip("/") == path.rstrip("/"):
            return "a final slash counts in an exact path"
        is_near = rule.path.lower() == path.lower()
    else:
        stem = rule.path.rstrip("/")
        if rule.match == "prefix" and path.startswith(stem):
            return "a prefix matches only whole segments"
        is_near = f"{path}/".lower().startswith(f"{stem}/".lower())
    return "letter case counts" if is_near else "the path differs"

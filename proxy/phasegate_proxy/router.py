"""Finds a request's location. The cost depends on neither the number of hosts nor of paths."""

from collections.abc import Callable, Mapping

from msgspec import Struct

from phasegate_core.snapshot import ANY_HOST, UNMATCHED, Host, Location
from phasegate_proxy.pipeline import Pipeline
from phasegate_proxy.request import Reply
from phasegate_proxy.traffic import Tally
from phasegate_proxy.upstream.backends import Backend


class Route(Struct, frozen=True, eq=False):
    """A location, with everything that a request to it needs."""

    host: Host
    location: Location
    pipeline: Pipeline
    backend: Backend | None
    tally: Tally
    closed: Reply | None = None
    has_conditions: bool = False
    """Whether it is closed, or asks something of the client's connection."""


RouteMaker = Callable[[str, Host, Location], Route]


class _Paths:
    """The routes of one host."""

    def __init__(self, name: str, host: Host, make_route: RouteMaker) -> None:
        self._exact: dict[str, Route] = {}
        self._prefixes: dict[str, Route] = {}
        for location in host.locations:
            route = make_route(name, host, location)
            if location.match == "exact":
                self._exact.setdefault(location.path, route)
            else:
                self._prefixes.setdefault(location.path.rstrip("/"), route)
        self._too_long = max(map(len, self._prefixes), default=0) + 1
        self.fallback = make_route(name, host, host.fallback) if host.fallback else None

    def find(self, path: str) -> Route | None:
        if route := self._exact.get(path):
            return route
        prefix = path[: self._too_long]
        while not (route := self._prefixes.get(prefix)) and prefix:
            prefix = prefix.rpartition("/")[0]
        return route


class Router:
    """Builds a host's routes at its first request, so that idle hosts cost next to nothing."""

    def __init__(self, hosts: Mapping[str, Host], make_route: RouteMaker) -> None:
        self._hosts = hosts
        self._make_route = make_route
        self._built: dict[str, _Paths] = {}
        self.unmatched = make_route(UNMATCHED, Host(), Location(path="/"))

    def forget(self, name: str) -> None:
        self._built.pop(name, None)

    def find(self, name: str, path: str) -> Route:
        if (own := self._built.get(name)) and (route := own.find(path)):
            return route
        keys = self.keys_for(name)
        for key in keys:
            if route := self._paths(key).find(path):
                return route
        for key in (*keys, UNMATCHED):
            if key in self._hosts and (route := self._paths(key).fallback):
                return route
        return self.unmatched

    def keys_for(self, name: str) -> list[str]:
        """The hosts that may serve `name`, best first."""
        label, _, parent = name.partition(".")
        candidates = (name, f"*.{parent}", ANY_HOST) if label else (ANY_HOST,)
        keys = [key for key in candidates if key in self._hosts]
        if len(keys) > 1:
            owners = (self._hosts[keys[0]].owner, "")
            return [key for key in keys if self._hosts[key].owner in owners]
        return keys

    def _paths(self, key: str) -> _Paths:
        if key not in self._built:
            self._built[key] = _Paths(key, self._hosts[key], self._make_route)
        return self._built[key]

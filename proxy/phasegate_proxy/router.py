"""Finds a request's location. The cost depends on neither the number of hosts nor of paths,
except on a host with regular expressions, which are tried in turn.
"""

from collections.abc import Callable, Mapping
from time import thread_time

from msgspec import Struct, field
from msgspec.structs import replace

from phasegate_core.paths import is_under
from phasegate_core.patterns import MAX_SECONDS, GaveUpError, location_pattern
from phasegate_core.snapshot import ANY_HOST, UNMATCHED, Host, Location
from phasegate_core.switches import Switches
from phasegate_proxy.conditions import UNDECIDED
from phasegate_proxy.pipeline import Pipeline
from phasegate_proxy.request import Reply
from phasegate_proxy.telemetry.traffic import Tally
from phasegate_proxy.upstream.backends import Backend


class Route(Struct, frozen=True, eq=False):
    """A location, with everything that a request to it needs."""

    host: Host
    location: Location
    pipeline: Pipeline
    backend: Backend | None
    tally: Tally
    switches: Switches = field(default_factory=Switches)
    closed: Reply | None = None
    has_conditions: bool = False
    """Whether it is closed, or asks something of the client's connection."""
    name: str = ""
    """The key of its host, which may be a wildcard."""


RouteMaker = Callable[[str, Host, Location], Route]

_TRIES_PER_CLOCK_READING = 4
"""Each pattern bounds its own work, but a host can have any number of them."""


class _Paths:
    """The routes of one host."""

    def __init__(self, name: str, host: Host, make_route: RouteMaker) -> None:
        self._exact: dict[str, Route] = {}
        self._prefixes: dict[str, Route] = {}
        for location in host.locations:
            if location.match == "exact":
                self._exact.setdefault(location.path, make_route(name, host, location))
            elif location.match == "prefix":
                route = make_route(name, host, location)
                self._prefixes.setdefault(location.path.rstrip("/"), route)
        self._longest = max(map(len, self._prefixes), default=0)
        self.fallback = make_route(name, host, host.fallback) if host.fallback else None

    def find(self, path: str) -> Route | None:
        if path in self._exact:
            return self._exact[path]
        if len(path) > self._longest:
            path = path[: path.rfind("/", 0, self._longest + 1)]
        while (route := self._prefixes.get(path)) is None and path:
            path = path.rpartition("/")[0]
        return route


class _ScannedPaths(_Paths):
    """The routes of a host that also has starts or regular expressions."""

    def __init__(self, name: str, host: Host, make_route: RouteMaker) -> None:
        super().__init__(name, host, make_route)
        self._owner = host.owner
        self._grants = sorted(host.grants.items(), key=lambda grant: -len(grant[0]))
        self._starts = []
        self._patterns = []
        # The longest first, and then in reverse alphabetical order, as in ingress-nginx.
        ordered = sorted(host.locations, key=lambda each: (len(each.path), each.path), reverse=True)
        for location in ordered:
            if location.match == "start":
                self._starts.append((location.path, make_route(name, host, location)))
            elif location.match == "regex":
                pattern = location_pattern(location.path)
                route = make_route(name, host, location)
                self._patterns.append((pattern.prefix.lower().encode(), pattern.search, route))

    def find(self, path: str) -> Route | None:
        if route := self._exact.get(path) or (self._patterns and self._find_pattern(path)):
            return route
        route = super().find(path)
        covered = len(route.location.path.rstrip("/")) if route else -1
        for start, other in self._starts:
            if len(start) <= covered:
                break
            if path.startswith(start) and (not self._grants or self._may_take(other, path)):
                return other
        return route

    def _find_pattern(self, path: str) -> Route | None:
        text = path.encode()
        folded = text.lower()
        tries, deadline = 0, 0.0
        for prefix, search, route in self._patterns:
            if not folded.startswith(prefix) or (self._grants and not self._may_take(route, path)):
                continue
            tries += 1
            try:
                if not tries % _TRIES_PER_CLOCK_READING:
                    now = thread_time()
                    deadline = deadline or now + MAX_SECONDS
                    if now > deadline:
                        raise GaveUpError
                if search(text):
                    return route
            except GaveUpError:  # this location may be the right one, and may have guards
                return replace(route, closed=UNDECIDED, has_conditions=True)
        return None

    def _may_take(self, route: Route, path: str) -> bool:
        holders = (namespace for prefix, namespace in self._grants if is_under(path, prefix))
        return route.location.source.partition("/")[0] == next(holders, self._owner)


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
        if keys and self._hosts[keys[0]].self_contained:
            del keys[1:]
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
            host = self._hosts[key]
            scanned = any(location.match in ("start", "regex") for location in host.locations)
            self._built[key] = (_ScannedPaths if scanned else _Paths)(key, host, self._make_route)
        return self._built[key]

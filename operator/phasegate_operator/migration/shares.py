"""The `sharedHosts` grants that keep serving the hosts which namespaces share today."""

import re
from collections.abc import Iterable, Iterator
from typing import Any

from phasegate_core.patterns import location_pattern
from phasegate_operator.migration.estate import Estate, Outcome
from phasegate_operator.render import API_VERSIONS, Manifest, ObjectKey
from phasegate_operator.render.routes import Route, RouteSet

POLICY_NAME = "nginx-shared-hosts"

_ENDS_SEGMENT = re.compile(r"$|/|\$|\((\?:)?(/|\$)|\(\.\*\)|\.\*")


def needed_shares(estate: Estate, route_sets: Iterable[RouteSet], now: Outcome) -> list[Any]:
    """One entry for each host on which an Ingress is refused because another namespace has it."""
    refused = {key for key, found in now.problems.items() for p in found if p.reason == "HostTaken"}
    if not refused:
        return []
    by_host: dict[str, list[RouteSet]] = {}
    for routes in sorted(route_sets, key=lambda each: (each.created, each.key)):
        translated = estate.translate(routes).routes
        for name, host in translated.hosts.items():
            if not host.stands_in:
                by_host.setdefault(name, []).append(translated)
    return [
        _share(name, users)
        for name, users in sorted(by_host.items())
        if len({routes.key.namespace for routes in users}) > 1
        and any(routes.key in refused for routes in users)
    ]


def share_policy(estate: Estate, shares: list[Any]) -> dict[ObjectKey, Manifest]:
    """The platform policy that holds `shares`, with those that it holds already."""
    key = ObjectKey("GatewayPolicy", estate.settings.namespace, POLICY_NAME)
    if not shares:
        return {}
    match estate.objects.get(key):
        case {"spec": {"sharedHosts": [*entries]}}:
            earlier = [each for each in entries if isinstance(each, dict)]
        case _:
            earlier = []
    by_host = {str(share.get("host")): share for share in (*earlier, *shares)}
    spec = {"targetRefs": [{"kind": "IngressClass"}], "sharedHosts": list(by_host.values())}
    return {key: as_policy(key, spec)}


def as_policy(key: ObjectKey, spec: dict[str, Any]) -> Manifest:
    metadata = {"name": key.name, "namespace": key.namespace}
    return {
        "apiVersion": API_VERSIONS[key.kind],
        "kind": key.kind,
        "metadata": metadata,
        "spec": spec,
    }


def _share(host: str, oldest_first: list[RouteSet]) -> dict[str, Any]:
    # Only the owner's certificate is served.
    with_certificate = (r for r in oldest_first if any(o.secret for o in r.hosts[host].tls))
    owner = next(with_certificate, oldest_first[0]).key.namespace
    holders: dict[str, str] = {}
    for routes in oldest_first:
        for prefix in _prefixes(routes.hosts[host].routes):
            holders.setdefault(prefix, routes.key.namespace)
    lent = [prefix.rstrip("/") + "/" for prefix, holder in holders.items() if holder != owner]
    paths = {
        prefix: holder
        for prefix, holder in sorted(holders.items())
        if holder != owner or prefix.startswith(tuple(lent))
    }
    return {"host": host, "owner": owner, "paths": paths}


def _prefixes(routes: Iterable[Route]) -> Iterator[str]:
    """The whole segments that each rule's requests start with."""
    for route in routes:
        if not route.written:
            continue
        prefix = route.path
        if route.match == "regex":
            try:
                prefix = location_pattern(route.written).prefix
            except ValueError:
                continue
            if not _ENDS_SEGMENT.match(route.written.replace("\\", "").lstrip("^"), len(prefix)):
                prefix = prefix.rpartition("/")[0]
        yield prefix.rstrip("/") or "/"

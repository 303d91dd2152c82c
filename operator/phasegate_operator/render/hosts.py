"""Makes one host out of the parts that route sets bring to it, and settles their conflicts."""

from collections.abc import Iterable

from msgspec.structs import replace

from phasegate_core.snapshot import ANY_HOST, Host, Location
from phasegate_core.spec.policy import SharedHost
from phasegate_operator.render.interface import ObjectKey, Problem
from phasegate_operator.render.placement import Part, Placed
from phasegate_operator.render.routes import normal_path


class Assembly:
    """The `host`, the namespace that holds the `claim` to it, and each source's `problems`."""

    def __init__(
        self, name: str, parts: Iterable[Part], claim: str | None, share: SharedHost | None
    ) -> None:
        self._label = "the catch-all host" if name == ANY_HOST else name
        self.problems: dict[ObjectKey, list[Problem]] = {}
        # Oldest first, except that a last resort gives way to anything else.
        ordered = sorted(parts, key=lambda part: (not part.claims, part.created, part.source))
        claimants = [part.source.namespace for part in ordered if part.claims]
        if share:
            self._owner = share.owner
        elif claim and claim in claimants:
            self._owner = claim
        else:
            self._owner = ordered[0].source.namespace if ordered else ""
        self.claim = self._owner if self._owner in claimants else None
        self._grants = {
            normal_path(path, prefix=True): namespace
            for path, namespace in (share.paths.items() if share else ())
        }
        self._guests = set(self._grants.values())
        served = [part for part in ordered if not part.waiting and self._admits(part)]
        self.host = self._assemble(served) if served else None

    def _report(self, part: Part, problem: Problem) -> None:
        if part.claims:
            self.problems.setdefault(part.source, []).append(problem)

    def _admits(self, part: Part) -> bool:
        if part.source.namespace == self._owner or part.source.namespace in self._guests:
            return True
        message = (
            f"namespace {self._owner} holds {self._label}; "
            "a platform policy's `sharedHosts` can share it"
        )
        self._report(part, Problem("error", "HostTaken", part.field, message))
        return False

    def _assemble(self, parts: list[Part]) -> Host:
        own = [part for part in parts if part.source.namespace == self._owner]
        asked = [part.platform_authority for part in parts] + [part.authority for part in own]
        authority = next(filter(None, asked), None)
        winners = self._winners(parts)
        passing, refusal = self._passthrough(own, winners)
        offers = sorted((offer for part in own for offer in part.tls), key=lambda o: o.looseness)
        locations, fallback = [], None
        for part, placed in winners:
            closed = placed.location.closed
            if not closed and not placed.location.acme_challenge:
                if part.authority and part.authority != authority:
                    closed = f"its client certificate check is not the one set for {self._label}"
                elif part.passthrough:
                    closed = refusal
                if closed:
                    self._report(part, Problem("error", "Conflict", part.field, closed))
            if closed:
                self._report(part, Problem("warning", "Closed", "", f"answers 503: {closed}"))
            redirect = bool(offers or passing) if placed.redirect is None else placed.redirect
            location = replace(placed.location, closed=closed, https_redirect=redirect)
            if placed.fallback:
                fallback = location
            else:
                locations.append(location)
        return Host(
            owner=self._owner,
            locations=tuple(sorted(locations, key=_precedence)),
            fallback=fallback,
            certificate=next((offer.secret.id for offer in offers if offer.secret), None),
            client_authority=authority,
            passthrough=passing,
        )

    def _winners(self, parts: list[Part]) -> list[tuple[Part, Placed]]:
        winners: dict[tuple[str, str, bool], tuple[Part, Placed]] = {}
        for part in parts:
            for placed in part.placed:
                location = placed.location
                holder = self._owner if placed.fallback else self._holder(location.path)
                slot = location.path, location.match, placed.fallback
                if holder != part.source.namespace:
                    message = f"namespace {holder} holds this part of {self._label}"
                    self._report(part, Problem("error", "HostTaken", placed.field, message))
                elif slot not in winners:
                    winners[slot] = part, placed
                elif replace(winners[slot][1].location, source=location.source) != location:
                    first, its = winners[slot]
                    message = f"{first.source} already serves this for {self._label}"
                    if first is part:
                        message = f"repeats {its.field}, which takes precedence"
                    self._report(part, Problem("error", "Conflict", placed.field, message))
        return list(winners.values())

    def _holder(self, path: str) -> str:
        """The namespace with the longest grant that covers `path`."""
        while self._grants and path:
            if path in self._grants:
                return self._grants[path]
            path = path.rpartition("/")[0]
        return self._grants.get("/", self._owner)

    def _passthrough(
        self, own: list[Part], winners: list[tuple[Part, Placed]]
    ) -> tuple[str | None, str | None]:
        """The backend that takes the host's TLS connections, or why none can."""
        if not any(part.passthrough for part, _ in winners):
            return None, None
        ordinary = [pair for pair in winners if not pair[1].location.acme_challenge]
        if any(part.source.namespace != self._owner for part, _ in ordinary):
            return None, f"TLS passthrough cannot be used on {self._label}, which is shared"
        if any(part.authority for part in own) or any(
            placed.guarded or placed.location.closed for _, placed in ordinary
        ):
            return None, f"TLS passthrough would get round a guard on {self._label}"
        offered = [placed.location for part, placed in ordinary if part.passthrough]
        return (min(offered, key=lambda each: len(each.path)).backend if offered else None), None


def _precedence(location: Location) -> tuple[int, str, str]:
    return -len(location.path), location.path, location.match

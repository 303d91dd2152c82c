"""Makes one host out of the parts that route sets bring to it, and settles their conflicts."""

from collections.abc import Iterable

from msgspec.structs import replace

from phasegate_core.patterns import location_pattern
from phasegate_core.snapshot import ANY_HOST, Host, Location
from phasegate_core.spec.policy import SharedHost
from phasegate_operator.render.interface import ObjectKey, Problem
from phasegate_operator.render.nginx.neighbours import (
    Patterns,
    Slot,
    Winner,
    attach_canary,
    slot_of,
    under_host_wide,
    without_needless_stand_ins,
)
from phasegate_operator.render.nginx.snippets.detours import without_detours
from phasegate_operator.render.placement import Part, Placed
from phasegate_operator.render.routes import normal_path

_OPEN_ENDED = ("start", "regex")


class Assembly:
    """The `host`, the namespace that holds the `claim` to it, and each source's `problems`."""

    def __init__(
        self,
        name: str,
        parts: Iterable[Part],
        claim: str | None,
        share: SharedHost | None,
        compat: bool,
    ) -> None:
        self._label = "the catch-all host" if name == ANY_HOST else name
        self.problems: dict[ObjectKey, list[Problem]] = {}
        # Oldest first, except that a last resort gives way to anything else.
        ordered = sorted(parts, key=lambda part: part.source, reverse=compat)
        ordered.sort(key=lambda part: (not part.claims, part.created))
        self._compat = compat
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
        served = without_needless_stand_ins(
            [part for part in ordered if not part.waiting and self._admits(part)]
        )
        aliases = (part.alias_of for part in served if part.source.namespace == self._owner)
        self.alias_of = next(filter(None, aliases), None)
        self.host = self._assemble(served) if served else None

    def copy(self, original: Host | None) -> None:
        """Become another name for all of `original`, so that none of its guards is left behind."""
        if self.host and original and original.owner == self._owner:
            self.host = replace(
                original,
                locations=(
                    *filter(lambda at: at.acme_challenge, self.host.locations),
                    *original.locations,
                ),
                certificate=self.host.certificate or original.certificate,
            )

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
        canaries = [part for part in parts if part.canary]
        parts = [part for part in parts if not part.canary]
        own = [part for part in parts if part.source.namespace == self._owner]
        asked = [part.platform_authority for part in parts] + [part.authority for part in own]
        authority = next(filter(None, asked), None)
        winners = self._settle(parts, canaries)
        handshakes = [part.platform_handshake for part in parts] + [p.handshake for p in own]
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
            location = replace(
                placed.location,
                closed=closed,
                https_redirect=redirect and not placed.location.redirect,
                https_redirection=placed.location.https_redirection if redirect else None,
            )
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
            handshake=next(filter(None, handshakes), None),
            passthrough=passing,
            self_contained=self._compat and not all(at.acme_challenge for at in locations),
            grants=self._grants if any(at.match in _OPEN_ENDED for at in locations) else {},
        )

    def _settle(self, parts: list[Part], canaries: list[Part]) -> list[Winner]:
        """The locations that are served, with what annotations add across Ingresses."""
        patterns = Patterns(parts, self._report)
        slots = self._winners(parts, patterns)
        taken: dict[Slot, ObjectKey] = {}
        for canary in canaries:
            for placed in canary.placed:
                matched = patterns.as_matched(canary, placed)
                if problem := attach_canary(canary, matched, slots, taken):
                    self._report(canary, problem)
        winners = under_host_wide(self._owner, parts, list(slots.values()))
        if any(part.reroutes for part in parts):
            return list(without_detours(winners, self._report))
        return winners

    def _winners(self, parts: list[Part], patterns: Patterns) -> dict[Slot, Winner]:
        winners: dict[Slot, Winner] = {}
        redirects = []
        for part in parts:
            for placed in (patterns.as_matched(part, each) for each in part.placed):
                location, field, slot = placed.location, placed.route.field, slot_of(placed)
                holder = self._owner if placed.fallback else self._holder(_stem(location))
                if location.redirect or placed.route.yields:
                    redirects += [(part, placed)] if holder == part.source.namespace else []
                elif holder != part.source.namespace:
                    message = f"namespace {holder} holds this part of {self._label}"
                    self._report(part, Problem("error", "HostTaken", field, message))
                elif slot not in winners:
                    winners[slot] = part, placed
                elif not _is_same(winners[slot][1], placed):
                    first, its = winners[slot]
                    message = f"{first.source} already serves this for {self._label}"
                    if first is part:
                        message = f"repeats {its.route.field}, which takes precedence"
                    self._report(part, Problem("error", "Conflict", field, message))
        ruled = {placed.route.written for _, placed in winners.values()}
        for part, placed in reversed(redirects):  # so that the oldest is the one that stays
            taken = placed.route.path in ruled or part.source.namespace in patterns.namespaces
            if placed.fallback:
                winners.setdefault(slot_of(placed), (part, placed))
            elif not (placed.route.yields and taken):
                winners[slot_of(placed)] = part, placed
        return winners

    def _holder(self, path: str) -> str:
        """The namespace with the longest grant that covers `path`."""
        while self._grants and path:
            if path in self._grants:
                return self._grants[path]
            path = path.rpartition("/")[0]
        return self._grants.get("/", self._owner)

    def _passthrough(self, own: list[Part], winners: list[Winner]) -> tuple[str | None, str | None]:
        """The backend that takes the host's TLS connections, or why none can."""
        if not any(part.passthrough for part, _ in winners):
            return None, None
        ordinary = [
            pair
            for pair in winners
            if not (pair[1].location.acme_challenge or pair[1].location.redirect)
        ]
        if any(part.source.namespace != self._owner for part, _ in ordinary):
            return None, f"TLS passthrough cannot be used on {self._label}, which is shared"
        if any(part.authority for part in own) or any(
            placed.guarding or placed.location.closed for _, placed in ordinary
        ):
            return None, f"TLS passthrough would get round a guard on {self._label}"
        offered = [placed.location for part, placed in ordinary if part.passthrough]
        return (min(offered, key=lambda each: len(each.path)).backend if offered else None), None


def _stem(location: Location) -> str:
    """What every path of the location starts with."""
    return location_pattern(location.path).prefix if location.match == "regex" else location.path


def _is_same(first: Placed, second: Placed) -> bool:
    return replace(first.location, source=second.location.source) == second.location


def _precedence(location: Location) -> tuple[int, str, str]:
    return -len(location.path), location.path, location.match

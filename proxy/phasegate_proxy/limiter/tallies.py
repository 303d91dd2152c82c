"""Which keys a step has refused lately."""

import hashlib
from collections import Counter
from dataclasses import dataclass, field

MOST_KEYS = 1000


@dataclass(slots=True, weakref_slot=True, eq=False)
class Tally:
    """Reported for as long as a step holds it."""

    hides_keys: bool = True
    dry_run_refusals: int = 0
    recent: dict[str, int] = field(default_factory=dict)
    """Once it is full, new keys are left out. The busiest ones arrive before that."""
    earlier: dict[str, int] = field(default_factory=dict)

    def age(self) -> None:
        self.recent, self.earlier = {}, self.recent

    def most_refused(self, count: int) -> list[tuple[str, int]]:
        most = (Counter(self.recent) + Counter(self.earlier)).most_common(count)
        return [(_digest(key) if self.hides_keys and key else key, times) for key, times in most]


def _digest(key: str) -> str:
    return "sha256:" + hashlib.sha256(key.encode(errors="surrogatepass")).hexdigest()[:8]

"""What a step is, and what it is given when it is built."""

from collections.abc import Awaitable, Callable
from typing import Protocol

from msgspec import Struct, field

from phasegate_core.spec.fields import Phase, Secrets
from phasegate_core.spec.script import Script
from phasegate_proxy.access.cache import Allowance
from phasegate_proxy.access.key_sets import KeySets
from phasegate_proxy.access.passwords import PasswordChecker
from phasegate_proxy.limiter import Limiter
from phasegate_proxy.outbound import Offline, Outbound
from phasegate_proxy.request import Reply, Request

Outcome = Reply | Awaitable[Reply | None] | None
"""None to go on, a reply to end the request, or a future or coroutine if the step must wait.

What a step waits on is cancelled if the client leaves, so it must be that request's own.
"""

Action = Callable[[Request], Outcome]


class ScriptHost(Protocol):
    def build(self, settings: Script, context: "StepContext") -> Action: ...


class Services(Struct, frozen=True):
    """What a worker lends to all of its steps."""

    limiter: Limiter
    wall_clock: Callable[[], float]
    outbound: Outbound = field(default_factory=Offline)
    key_sets: KeySets = field(default_factory=KeySets)
    passwords: PasswordChecker = field(default_factory=PasswordChecker)
    verdicts: Allowance = field(default_factory=Allowance)
    scripts: ScriptHost | None = None


class StepContext(Struct, frozen=True):
    id: str
    """Unique, and stable across edits: the name for whatever the step counts."""
    phase: Phase
    platform: bool
    secrets: Secrets
    services: Services
    owned_headers: set[bytes] = field(default_factory=set)
    """`build` adds the request headers that the step sets, which clients then cannot send."""

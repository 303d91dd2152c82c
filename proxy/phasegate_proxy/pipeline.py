"""The steps of one location in running order.

    rewrite -> access -> content -> response -> log

The first step that answers skips to `response`. Every request reaches `log`. The platform's
rewrite and access steps finish before any tenant's, and its response steps have the last word.
"""

from collections.abc import Callable, Sequence
from copy import copy
from functools import lru_cache

from phasegate_core.spec.fields import Phase
from phasegate_proxy import fields, forwarded
from phasegate_proxy.policies import CompiledPolicy, Content, Stage
from phasegate_proxy.request import Request
from phasegate_proxy.steps.context import Action
from phasegate_proxy.upstream.plan import Plan


class Pipeline:
    def __init__(
        self, policies: Sequence[CompiledPolicy], content: Sequence[CompiledPolicy] = ()
    ) -> None:
        """`policies` are in running order, and `content` from widest target to narrowest."""
        platform = [policy for policy in policies if policy.platform]
        tenants = [policy for policy in policies if not policy.platform]
        self.request_stages = [
            *_stages(platform, "rewrite"),
            *_stages(platform, "access"),
            *_stages(tenants, "rewrite"),
            *_stages(tenants, "access"),
        ]
        self.response_stages = _stages(tenants + platform, "response")
        self.log_stages = _stages(tenants + platform, "log")
        self.guards = frozenset(guard for policy in policies for guard in policy.guards)

        owned = {name for policy in policies for name in policy.owned_headers}
        self.strip_owned: Callable[[bytes], bytes] | None = fields.remover(owned) if owned else None

        self._content = [policy.content for policy in content if policy.content]
        self.has_error_pages = any("error_pages" in step.parts for step in self._content)
        self.tenant_guards = frozenset(guard for policy in tenants for guard in policy.guards)
        self._plan_of = lru_cache(maxsize=64)(_merge)
        conditional = any(step.conditions for step in self._content)
        self.fixed_plan = None if conditional else _merge(tuple(self._content))
        """The plan of every request, where it does not depend on the request."""
        self.request_stages += [
            Stage(step.answer.name, self._if_chosen(step, step.answer.action))
            for step in self._content
            if step.answer
        ]

    def plan(self, request: Request) -> Plan:
        return self.fixed_plan or self._plan_of(self._content_for(request))

    def clean_trailers(self, trailers: bytes) -> bytes:
        """Some backends take trailers for headers, so these cannot forge identity either."""
        return forwarded.separate(self.strip_owned(trailers) if self.strip_owned else trailers)[0]

    def without_response_stages(self) -> "Pipeline":
        bare = copy(self)
        bare.response_stages = []
        return bare

    def _content_for(self, request: Request) -> tuple[Content, ...]:
        return tuple(s for s in self._content if all(holds(request) for holds in s.conditions))

    def _if_chosen(self, step: Content, action: Action) -> Action:
        if self._content == [step] and not step.conditions:
            return action

        def is_chosen(request: Request) -> bool:
            applying = self._content_for(request)
            # A tenant cannot undo the platform's own answer, such as a maintenance page.
            binding = [other for other in applying if other.platform and other.answer]
            return step in (binding or applying)[-1:]

        return lambda request: action(request) if is_chosen(request) else None


def _stages(policies: Sequence[CompiledPolicy], phase: Phase) -> list[Stage]:
    stages = (stage for policy in policies for stage in policy.stages[phase])
    return sorted(stages, key=lambda stage: not stage.leads)


def _merge(content: tuple[Content, ...]) -> Plan:
    """The narrowest target wins each setting, but cannot raise the platform's body limit."""
    parts = {name: value for step in content for name, value in step.parts.items()}
    for step in content:
        if step.platform and "max_body_size" in step.parts:
            parts["max_body_size"] = min(parts["max_body_size"], step.parts["max_body_size"])
    return Plan(**parts)

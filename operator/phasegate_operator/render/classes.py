"""Which Ingress classes are served."""

from phasegate_operator.render.interface import DEFAULT_CLASS, Settings
from phasegate_operator.render.objects import IngressClass


class Classes:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self.known: dict[str, IngressClass] = {}

    def serves(self, name: str) -> bool:
        settings = self._settings
        if settings.cluster and name in self.known:
            return self.known[name].controller == settings.controller
        return settings.ingress_class in (None, name)

    def served_as(self, name: str | None) -> str | None:
        """The class of an Ingress that asks for `name`, if it is served."""
        if name is not None:
            return name if self.serves(name) else None
        defaults = (name for name, each in self.known.items() if each.default and self.serves(name))
        return min(
            defaults, default=DEFAULT_CLASS if self._settings.ingress_class is None else None
        )

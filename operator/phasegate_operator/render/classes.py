"""Which Ingress classes are served."""

from phasegate_operator.render.interface import DEFAULT_CLASS, Settings
from phasegate_operator.render.objects import IngressClass

_NGINX_CLASS = "nginx"
_NGINX_CONTROLLER = "k8s.io/"


class Classes:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self.known: dict[str, IngressClass] = {}

    def serves(self, name: str) -> bool:
        settings = self._settings
        if settings.nginx.compat and self._is_nginx(name):
            return True
        if settings.cluster and name in self.known:
            return self.known[name].controller == settings.controller
        return settings.ingress_class in (None, name)

    def _is_nginx(self, name: str) -> bool:
        """Other classes of ingress-nginx may be private ones, so they are not taken unasked."""
        known, own = self.known.get(name), self._settings.ingress_class or ""
        # A release that stands in for such a class leaves `nginx` to the other release.
        stands_in = own in self.known and self.known[own].controller.startswith(_NGINX_CONTROLLER)
        asked_for = name == own or (name == _NGINX_CLASS and not stands_in)
        return asked_for and (known is None or known.controller.startswith(_NGINX_CONTROLLER))

    def served_as(self, name: str | None) -> str | None:
        """The class of an Ingress that asks for `name`, if it is served."""
        if name is not None:
            return name if self.serves(name) else None
        defaults = (name for name, each in self.known.items() if each.default and self.serves(name))
        return min(
            defaults, default=DEFAULT_CLASS if self._settings.ingress_class is None else None
        )

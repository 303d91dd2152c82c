"""The objects that ingress-nginx serves today, and what the renderer makes of them."""

from collections.abc import Iterable, Mapping

from msgspec import Struct
from msgspec.structs import replace

from phasegate_core.snapshot import Update
from phasegate_operator.render import Manifest, ObjectKey, Problem, Renderer, Settings
from phasegate_operator.render.ingress import read_ingress
from phasegate_operator.render.interface import DEFAULT_CLASS
from phasegate_operator.render.nginx.controller import ControllerConfig
from phasegate_operator.render.nginx.row import PREFIX
from phasegate_operator.render.nginx.translate import Translation, translate
from phasegate_operator.render.objects import read_class, read_data
from phasegate_operator.render.routes import RouteSet

Objects = Mapping[ObjectKey, Manifest]

NGINX_CLASS = "nginx"
_NGINX_CONTROLLER = "ingress-nginx"
"""What every installation's `spec.controller` holds, whatever comes before or after it."""


class Outcome(Struct, frozen=True):
    update: Update
    problems: dict[ObjectKey, tuple[Problem, ...]]
    wanted: set[ObjectKey]


class Estate:
    def __init__(self, objects: Objects, settings: Settings, only_class: str | None = None) -> None:
        self.objects = objects
        config_map = _find_config_map(objects, settings.nginx.config_map)
        nginx = replace(settings.nginx, config_map=config_map)
        self.settings = replace(settings, ingress_class=None, nginx=nginx)
        self.data = {
            key: read_data(key.kind, manifest, [])
            for key, manifest in objects.items()
            if key.kind in ("Secret", "ConfigMap")
        }
        self.controller = ControllerConfig(self.settings, {})
        if nginx.compat:
            self.controller.read(self.data)
        self.default_class = self._default_class()
        self.classes: dict[str, dict[ObjectKey, RouteSet]] = {}
        """The Ingresses of each class. Classes may have different controllers, so never clash."""
        self.skipped: dict[ObjectKey, str] = {}
        """The other Ingresses, with their class."""
        for key in sorted(key for key in objects if key.kind == "Ingress"):
            routes = read_ingress(key, objects[key])
            name = routes.class_name or self.default_class or NGINX_CLASS
            if name == only_class or (only_class is None and self._is_nginx(name, routes)):
                self.classes.setdefault(name, {})[key] = routes
            else:
                self.skipped[key] = name

    def translate(self, routes: RouteSet) -> Translation:
        return translate(routes, self.settings, self.controller.values, self.data)

    def render(self, ingresses: Iterable[ObjectKey], changes: Objects | None = None) -> Outcome:
        """What would be served if these were the only Ingresses, and `changes` were applied."""
        objects = {key: each for key, each in self.objects.items() if key.kind != "Ingress"}
        objects |= {key: self.objects[key] for key in ingresses} | dict(changes or {})
        rendered = Renderer(self.settings).render(objects, now=0)
        problems = {key: status.problems for key, status in rendered.statuses.items() if status}
        return Outcome(rendered.update, problems, set(rendered.wanted))

    def _default_class(self) -> str | None:
        classes = (key for key in sorted(self.objects) if key.kind == "IngressClass")
        defaults = (key.name for key in classes if read_class(self.objects[key], []).default)
        return next(defaults, None)

    def _is_nginx(self, name: str, routes: RouteSet) -> bool:
        if known := self.objects.get(ObjectKey("IngressClass", "", name)):
            controller = read_class(known, []).controller
            return controller == self.settings.controller or _NGINX_CONTROLLER in controller
        is_annotated = any(annotation.startswith(PREFIX) for annotation in routes.annotations)
        return is_annotated or NGINX_CLASS in name or name == DEFAULT_CLASS


def _find_config_map(objects: Objects, named: ObjectKey) -> ObjectKey:
    """The one named, or else the only one that is labelled as ingress-nginx's chart does it."""
    labelled = [
        key
        for key, manifest in objects.items()
        if key.kind == "ConfigMap"
        and key.name.endswith("-controller")
        and "ingress-nginx" in str(manifest["metadata"].get("labels"))
    ]
    is_default = named == Settings().nginx.config_map
    return labelled[0] if is_default and named not in objects and len(labelled) == 1 else named

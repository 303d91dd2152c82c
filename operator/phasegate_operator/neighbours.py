"""Other releases of Phasegate in the same cluster, known by their IngressClasses.

Every release's class names the same controller, and an internal gateway's Ingresses must not
appear on the public one. So the chart marks each class with the release that serves it.
"""

from collections.abc import Mapping

from phasegate_operator.options import Options
from phasegate_operator.render.interface import Manifest, ObjectKey

_RELEASE = "phasegate.dev/release"


class Neighbours:
    def __init__(self, options: Options) -> None:
        self._options = options
        self._namespaces: dict[ObjectKey, str] = {}

    def __bool__(self) -> bool:
        return bool(self._namespaces)

    def update(self, changes: Mapping[ObjectKey, Manifest | None]) -> list[ObjectKey]:
        """Returns those of the changed classes that the renderer must not see."""
        options = self._options
        classes = [key for key in changes if key.kind == "IngressClass"]
        for key in classes:
            self._namespaces.pop(key, None)
            annotations = (changes[key] or {}).get("metadata", {}).get("annotations", {})
            release = annotations.get(_RELEASE)
            if release and release != f"{options.namespace}/{options.name}":
                self._namespaces[key] = release.partition("/")[0]
        return [k for k in classes if k in self._namespaces and k.name != options.ingress_class]

    def is_their_policy(self, key: ObjectKey) -> bool:
        """Whether this is another release's platform policy."""
        return (
            key.is_policy
            and key.namespace != self._options.namespace
            and key.namespace in self._namespaces.values()
        )

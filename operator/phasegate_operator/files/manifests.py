"""Picks the objects that the renderer reads out of a file's documents."""

import re
from collections.abc import Iterator
from typing import Any

from phasegate_core.spec.validation import closest
from phasegate_operator.files.syntax import ManifestError, parse
from phasegate_operator.render import API_VERSIONS, Manifest, ObjectKey

_FORMS = {
    "name": (re.compile(r"[A-Za-z0-9][A-Za-z0-9.-]{0,252}"), "letters, digits, - and ."),
    "namespace": (re.compile(r"[a-z0-9][a-z0-9-]{0,62}"), "lower-case letters, digits and -"),
}
_TYPE_NAME = re.compile(r"[!-~]+")
_KINDS = {kind.lower(): kind for kind in API_VERSIONS}
_OWN_GROUP = API_VERSIONS["GatewayPolicy"].partition("/")[0]
_BUILT_IN_GROUPS = ("", "core", "extensions", "networking.k8s.io", "discovery.k8s.io")


def read_manifests(content: bytes) -> list[tuple[ObjectKey, Manifest]]:
    """Raises `ManifestError` rather than pass over anything that might have been a guard."""
    found = []
    for document in parse(content):
        try:
            objects = list(_objects(document.value, {}))
        except ManifestError as error:
            raise ManifestError(f"line {document.line}: {error}") from None
        for key, _ in objects:
            if document.duplicates and key.kind in ("GatewayPolicy", "Ingress"):
                place = f"{key}: " if len(objects) == 1 else ""
                advice = "merge the two, or put --- between two objects"
                raise ManifestError(f"{place}{document.duplicates[0]}; {advice}")
        if any(each.key in ("kind", "metadata") for each in document.duplicates):
            raise ManifestError(f"{document.duplicates[0]}; put --- between two objects")
        found += objects
    return found


def _objects(value: Any, implied: dict[str, Any]) -> Iterator[tuple[ObjectKey, Manifest]]:
    if isinstance(value, list):
        for item in value:
            yield from _objects(item, implied)
    elif isinstance(value, dict):
        manifest = implied | value
        kind = manifest.get("kind")
        if not kind or not isinstance(kind, str):
            raise ManifestError("this document has no `kind`, so it is not a Kubernetes object")
        if kind.endswith("List") and "items" in manifest:
            # The items of a list from the API server do not repeat their kind.
            item = {"apiVersion": manifest.get("apiVersion"), "kind": kind.removesuffix("List")}
            yield from _objects(manifest["items"], item)
        elif kind == "List":
            raise ManifestError("this List has no `items`")
        elif _is_read(kind, manifest.get("apiVersion")):
            yield _key(kind, manifest.get("metadata")), manifest
    elif value is not None:
        raise ManifestError("this document is not a Kubernetes object")


def _is_read(kind: str, api_version: object) -> bool:
    """Whether this is a kind that the renderer reads. Raises if it was evidently meant to be."""
    if kind in API_VERSIONS and api_version == API_VERSIONS[kind]:
        return True
    written = api_version if isinstance(api_version, str) else ""
    if not (_TYPE_NAME.fullmatch(kind) and _TYPE_NAME.fullmatch(written or "v1")):
        raise ManifestError(
            f"no Kubernetes object has kind {kind[:100]!r} and apiVersion {written[:100]!r}; "
            "write them in plain ASCII, with no blank"
        )
    group, meant = written.rpartition("/")[0], _KINDS.get(kind.lower())
    usual_group = API_VERSIONS.get(meant or "", "").rpartition("/")[0]
    if group == _OWN_GROUP:
        meant = "GatewayPolicy"
    elif group not in _BUILT_IN_GROUPS and not closest(group, (_OWN_GROUP, usual_group)):
        return False  # such as Knative's Service
    elif group == "networking.k8s.io":
        meant = meant or closest(kind, ("Ingress", "IngressClass"))
    if meant is None:
        return False
    raise ManifestError(
        f"cannot read kind {kind} with apiVersion {written or 'unset'}; "
        f"write `apiVersion: {API_VERSIONS[meant]}` and `kind: {meant}`"
    )


def _key(kind: str, metadata: object) -> ObjectKey:
    fields = metadata if isinstance(metadata, dict) else {}
    name, namespace = fields.get("name"), fields.get("namespace")
    namespace = "default" if namespace in (None, "") else namespace
    for field, value in (("name", name), ("namespace", namespace)):
        if value is None:
            raise ManifestError(f"{kind}: metadata.{field}: is required")
        if not isinstance(value, str):
            raise ManifestError(f"{kind}: metadata.{field}: must be text; put it in quotes")
        form, allowed = _FORMS[field]
        if not form.fullmatch(value):
            message = f"{value[:300]!r} is not a {field} made of {allowed}"
            raise ManifestError(f"{kind}: metadata.{field}: {message}")
    return ObjectKey(kind, "" if kind == "IngressClass" else str(namespace), str(name))

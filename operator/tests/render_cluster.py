"""A renderer with the operator's part played around it, and objects that its tests share."""

import msgspec

from e2e.harness import credentials
from e2e.harness import manifests as m
from phasegate_core.feed import Delivery, decode_delivery, encode_delivery
from phasegate_core.snapshot import Snapshot
from phasegate_operator.render import Memory, ObjectKey, Renderer, Settings

ROOT = credentials.authority()


def dated(manifest, day):
    manifest["metadata"]["creationTimestamp"] = f"2026-01-{day:02}T00:00:00Z"
    return manifest


def ingress_class(name="phasegate", controller="phasegate.dev/ingress-controller", default=False):
    annotations = {"ingressclass.kubernetes.io/is-default-class": str(default).lower()}
    metadata = {"name": name, "annotations": annotations}
    return {"kind": "IngressClass", "metadata": metadata, "spec": {"controller": controller}}


def key_of(manifest):
    kind, metadata = manifest["kind"], manifest["metadata"]
    return ObjectKey(kind, metadata.get("namespace", ""), metadata["name"])


class Cluster:
    """Drives a renderer as the operator does, handing it only the Secrets that it wants."""

    def __init__(self, *manifests, memory=None, **settings):
        self.settings = settings
        self.renderer = Renderer(Settings(cluster=True, **settings), memory)
        self.snapshot, self.statuses, self.wanted, self.objects = Snapshot(), {}, set(), {}
        self.saved = memory or Memory()
        self.now = 0
        self.apply(*manifests)

    def apply(self, *manifests):
        return self.change({key_of(manifest): manifest for manifest in manifests})

    def delete(self, *manifests):
        return self.change(dict.fromkeys(map(key_of, manifests)))

    def wait(self, seconds=1):
        self.now += seconds
        return self.change({})

    def change(self, changes):
        self.objects = {key: each for key, each in (self.objects | changes).items() if each}
        seen = {k: each for k, each in changes.items() if k.kind != "Secret" or k in self.wanted}
        rendered = self.renderer.render(seen, self.now)
        fetched = {key: self.objects.get(key) for key, needed in rendered.wanted.items() if needed}
        rendered = rendered.then(self.renderer.render(fetched, self.now))
        self.snapshot.apply(decode_delivery(encode_delivery(Delivery(1, rendered.update))).update)
        self.statuses = {k: each for k, each in (self.statuses | rendered.statuses).items() if each}
        self.wanted = {
            key for key in {*self.wanted, *rendered.wanted} if rendered.wanted.get(key, True)
        }
        if rendered.memory_changed:
            stored = msgspec.json.encode(self.renderer.memory())
            self.saved = msgspec.json.decode(stored, type=Memory)
        return rendered

    def restarted(self):
        return Cluster(*self.objects.values(), memory=self.saved, **self.settings)

    @property
    def host(self):
        return self.snapshot.hosts.get(m.HOST)

    @property
    def location(self):
        return self.host.locations[0]

    def reasons(self, manifest):
        return {problem.reason for problem in self.statuses[key_of(manifest)].problems}

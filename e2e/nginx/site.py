"""One test's own namespace and host, on a gateway that many tests share."""

import itertools
import socket
from http.cookies import SimpleCookie

from e2e.harness import manifests
from e2e.harness.backends import Echo
from e2e.harness.wire import PATIENCE, Wire

PREFIX = "nginx.ingress.kubernetes.io/"

_numbers = itertools.count()


def shows(*names):
    """Says that a test shows these annotations' effect. `site` checks that it tries to."""

    def mark(test):
        test.shows = names
        return test

    return mark


def annotated(annotations):
    return {PREFIX + name: value for name, value in annotations.items()}


def config_map(name, data, namespace):
    metadata = {"name": name, "namespace": namespace}
    return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data}


def cookie_in(response):
    (cookie,) = SimpleCookie(response.header("set-cookie")).values()
    return cookie


class Site:
    def __init__(self, gateway, own):
        self.gateway, self._own = gateway, own
        self.namespace = f"site-{next(_numbers)}"
        self.host = f"{self.namespace}.example.com"
        self.web = self.backend("web")
        self.tried = set()
        """The annotations that were in force when a request was sent."""
        self._served = set()

    def backend(self, name, **options):
        return self._own(Echo(name, **options))

    def service(self, name, *endpoints, **options):
        return manifests.service(name, *endpoints, namespace=self.namespace, **options)

    def secret(self, name, data):
        return manifests.secret(name, data, self.namespace)

    def config_map(self, name, data):
        return config_map(name, data, self.namespace)

    def ingress(self, annotations=None, paths=None, *, name="app", **options):
        options = {"host": self.host, "namespace": self.namespace} | options
        return manifests.ingress(
            name, paths=paths, annotations=annotated(annotations or {}), **options
        )

    def apply(self, *objects, endpoints=None):
        """Serve these, and the Service `web`."""
        ingresses = [o for o in objects if isinstance(o, dict) and o["kind"] == "Ingress"]
        names = (name for o in ingresses for name in o["metadata"].get("annotations", ()))
        self._served = {name.removeprefix(PREFIX) for name in names}
        web = self.service("web", *([self.web] if endpoints is None else endpoints))
        self.gateway.apply(web, *objects)

    def serve(self, annotations, *objects, paths=None, endpoints=None, **options):
        self.apply(self.ingress(annotations, paths, **options), *objects, endpoints=endpoints)

    def connect(self, client="127.0.0.1"):
        self.tried |= self._served
        address = ("127.0.0.1", self.gateway.http_port)
        return Wire(socket.create_connection(address, PATIENCE, (client, 0)))

    def connect_tls(self, context=None, name=None):
        self.tried |= self._served
        return self.gateway.connect_tls(name or self.host, context)

    def get(self, target="/", headers=None, *, host=None, client="127.0.0.1", **options):
        with self.connect(client) as wire:
            return wire.request(target, host or self.host, headers=headers, **options)

    def get_tls(self, target="/", headers=None, *, context=None, host=None, **options):
        with self.connect_tls(context, host) as wire:
            return wire.request(target, host or self.host, headers=headers, **options)

    def seen(self, *arguments, **options):
        """The request as its backend saw it."""
        return self.get(*arguments, **options).echoed

    def who(self, *arguments, **options):
        """The name of the backend that answers, or else the status."""
        response = self.get(*arguments, **options)
        return response.header("x-backend") or response.status

    def redirect(self, *arguments, **options):
        response = self.get(*arguments, **options)
        return response.status, response.header("location")

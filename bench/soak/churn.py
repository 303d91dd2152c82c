"""Edits the configuration without pause."""

import random
import threading
from contextlib import suppress
from functools import partial
from typing import Self

from urllib3.exceptions import HTTPError

from bench.soak.system import JWT, System, revised
from e2e.harness import manifests
from e2e.harness.manifests import NAMESPACE
from phasegate_operator.kube.api import collection_path

_PAUSE = 0.1
_FLEETING_HOSTS = 4


class Churn:
    def __init__(self, system: System) -> None:
        self.revision = self.edits = 0
        self._system, self._cluster = system, system.cluster
        self._chance = random.Random(0)
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._run)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stopping.set()
        self._thread.join()

    def fleeting_host(self, chance: random.Random) -> str:
        """One of the guarded hosts that come and go. Names are not used again for long."""
        return f"fleeting-{self.edits // 100}-{chance.randrange(_FLEETING_HOSTS)}.test"

    def _run(self) -> None:
        edits = (self._revise_policies, self._move_endpoint, self._toggle_host, self._toggle_host)
        while not self._stopping.wait(_PAUSE):
            with suppress(HTTPError):  # the API server is away
                edits[self.edits % len(edits)]()
                self.edits += 1

    def _revise_policies(self) -> None:
        self.revision += 1
        for name, spec in revised(self.revision).items():
            path = f"{collection_path('GatewayPolicy', NAMESPACE)}/{name}"
            self._cluster.request("PATCH", path, {"spec": spec})

    def _move_endpoint(self) -> None:
        self._cluster.seed(self._system.endpoint_slice(self.revision))

    def _toggle_host(self) -> None:
        """Creates or deletes either half of a guarded host, so that every order occurs."""
        host, generation = self.fleeting_host(self._chance), str(self.edits // 100)
        required = {"phasegate.dev/require-policy": host}
        build = self._chance.choice(
            [
                partial(manifests.ingress, annotations=required),
                partial(manifests.policy, access=[JWT]),
            ]
        )
        manifest = build(host, host)
        manifest["metadata"]["labels"] = {"generation": generation}
        path = collection_path(manifest["kind"], NAMESPACE)
        if self._cluster.request("POST", path, manifest).status == 409:
            self._cluster.request("DELETE", f"{path}/{host}")
        self._cluster.request("DELETE", f"{path}?labelSelector=generation,generation!={generation}")

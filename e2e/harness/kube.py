"""A real kube-apiserver and etcd, and Phasegate's operator as a child process."""

import base64
import contextlib
import json
import os
import subprocess
import uuid
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

import urllib3
import yaml

from e2e.harness import credentials
from e2e.harness.component import Component
from e2e.harness.gateway import Proxy
from e2e.harness.manifests import NAMESPACE, Manifest, Manifests, to_yaml
from e2e.harness.processes import LOOPBACK, PHASEGATE, Machine, Process, free_port, wait_until
from e2e.harness.tools import REPOSITORY, tool
from phasegate_operator.kube.api import collection_path
from phasegate_operator.kube.nesting import shallow
from phasegate_operator.render import API_VERSIONS

CRDS = REPOSITORY / "crds"
_ETCD_ENVIRONMENT = {"ETCD_UNSUPPORTED_ARCH": "arm64"}  # etcd 3.4 asks for this on Arm.


class Cluster:
    """Has no controllers and no nodes. User `admin` may do anything, `limited` what RBAC allows."""

    def __init__(self, folder: Path, address: str = LOOPBACK.address) -> None:
        self.folder, self._address = folder, address
        self.port = free_port()
        self._etcd = f"http://127.0.0.1:{free_port()}"
        self._tokens = {user: uuid.uuid4().hex for user in ("admin", "limited")}
        self._processes = contextlib.ExitStack()
        self._authority = credentials.authority()
        self._http = urllib3.PoolManager(
            ssl_context=self._authority.client_context(), retries=False, timeout=30, maxsize=8
        )

    def __enter__(self) -> Self:
        self.folder.mkdir(parents=True, exist_ok=True)
        with contextlib.ExitStack() as on_failure:
            on_failure.push(self._processes)
            self._start_etcd()
            self.start_api_server()
            on_failure.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._processes.close()

    def _start_etcd(self) -> None:
        command = [
            *(tool("etcd"), "--data-dir", self.folder / "etcd", "--unsafe-no-fsync"),
            *("--listen-client-urls", self._etcd, "--advertise-client-urls", self._etcd),
            *("--listen-peer-urls", f"http://127.0.0.1:{free_port()}"),
            *("--heartbeat-interval=10", "--election-timeout=50"),
            f"--quota-backend-bytes={8 * 2**30}",
        ]
        etcd = Process(command, self.folder / "etcd.log", env=_ETCD_ENVIRONMENT)
        self._processes.callback(etcd.kill)

    def start_api_server(self) -> None:
        identity = self._authority.issue(self._address, use_rsa=True)
        certificate, key = identity.save(self.folder, "server")
        tokens = self.folder / "tokens.csv"
        tokens.write_text(
            f"{self._tokens['admin']},admin,admin,system:masters\n"
            f"{self._tokens['limited']},limited,limited\n"
        )
        command = [
            *(tool("kube-apiserver"), "--etcd-servers", self._etcd, "--secure-port", self.port),
            *("--bind-address", self._address, "--advertise-address", self._address),
            *("--endpoint-reconciler-type=none", "--service-cluster-ip-range=10.96.0.0/16"),
            *("--tls-cert-file", certificate, "--tls-private-key-file", key),
            *("--token-auth-file", tokens, "--authorization-mode=RBAC"),
            *("--service-account-key-file", key, "--service-account-signing-key-file", key),
            "--service-account-issuer=https://kubernetes.default.svc",
        ]
        self.api_server = Process(command, self.folder / "apiserver.log")
        self._processes.callback(self.api_server.kill)
        self.api_server.wait_until(self._is_ready, "the API server")

    def _is_ready(self) -> bool:
        try:
            return self.request("GET", "/readyz").status == 200
        except urllib3.exceptions.HTTPError:
            return False

    def kubeconfig(self, user: str = "admin", port: int | None = None) -> Path:
        server = {
            "server": f"https://{self._address}:{port or self.port}",
            "certificate-authority-data": base64.b64encode(self._authority.pem).decode(),
        }
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "test", "cluster": server}],
            "users": [{"name": user, "user": {"token": self._tokens[user]}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": user}}],
            "current-context": "test",
        }
        path = self.folder / f"{user}-{port or self.port}.kubeconfig"
        if not path.exists():
            path.write_text(yaml.safe_dump(config))
        return path

    def kubectl(
        self, *arguments: object, stdin: str = "", check: bool = True
    ) -> subprocess.CompletedProcess[str]:
        result = subprocess.run(
            [tool("kubectl"), f"--cache-dir={self.folder / 'cache'}", *map(str, arguments)],
            input=stdin,
            env={**os.environ, "KUBECONFIG": str(self.kubeconfig())},
            capture_output=True,
            text=True,
        )
        assert not check or result.returncode == 0, result.stderr
        return result

    def install_crds(self) -> None:
        self.kubectl("apply", "-f", CRDS)
        # It fails, rather than waits, while the CRD has no conditions at all.
        wait = "wait", "--for=condition=Established", "-f", CRDS
        wait_until(lambda: self.kubectl(*wait, check=False).returncode == 0, "the CRD")

    def apply(
        self, *objects: Manifests, flags: Sequence[str] = (), check: bool = True
    ) -> subprocess.CompletedProcess[str]:
        """`kubectl apply`, after making the namespaces and seeding the EndpointSlices."""
        documents = [each for each in yaml.safe_load_all(to_yaml(*objects)) if each]
        for namespace in {each["metadata"].get("namespace") for each in documents} - {None}:
            self.create_namespace(namespace)
        for each in documents:
            if each["kind"] == "EndpointSlice":
                self.seed(each)
        rest = [each for each in documents if each["kind"] != "EndpointSlice"]
        return self.kubectl("apply", "-f", "-", *flags, stdin=to_yaml(rest), check=check)

    def clear(self) -> None:
        """Delete what tests and operators create, but for namespaces and the CRD."""
        for kind in (*API_VERSIONS, "Lease", "Event", "ValidatingWebhookConfiguration"):
            found = self.get(kind, namespace="").get("items", ())
            for namespace in {each["metadata"].get("namespace", "") for each in found}:
                if namespace not in ("default", "kube-system"):
                    self.request("DELETE", collection_path(kind, namespace))

    def create_namespace(self, name: str) -> None:
        self.request("POST", "/api/v1/namespaces", {"metadata": {"name": name}})

    def seed(self, endpoint_slice: Manifest) -> None:
        """Store an EndpointSlice in this cluster's etcd, from where the API server serves it.

        Applying one with a loopback address is refused, and other addresses would need root.
        """
        metadata = endpoint_slice["metadata"]
        key = f"/registry/endpointslices/{metadata['namespace']}/{metadata['name']}"
        stored = endpoint_slice | {"metadata": metadata | {"uid": str(uuid.uuid4())}}
        entry = {"key": key, "value": json.dumps(stored)}
        body = {name: base64.b64encode(text.encode()).decode() for name, text in entry.items()}
        assert self._http.request("POST", f"{self._etcd}/v3/kv/put", json=body).status == 200

    def request(self, method: str, path: str, body: object = None) -> urllib3.BaseHTTPResponse:
        """A `body` of bytes is JSON already."""
        headers = {"Authorization": f"Bearer {self._tokens['admin']}"}
        if method == "PATCH":
            headers["Content-Type"] = "application/merge-patch+json"
        url = f"https://{self._address}:{self.port}{path}"
        content = {"body" if isinstance(body, bytes) else "json": body}
        return self._http.request(method, url, headers=headers, **content)

    def create(self, manifest: Manifest) -> None:
        """Quicker than `apply`, for objects by the thousand."""
        if manifest["kind"] == "EndpointSlice":
            return self.seed(manifest)
        path = collection_path(manifest["kind"], manifest["metadata"]["namespace"])
        response = self.request("POST", path, manifest)
        assert response.status == 201, response.data
        return None

    def get(self, kind: str, name: str = "", namespace: str = NAMESPACE) -> Any:
        """The object; without a name, the list."""
        path = f"{collection_path(kind, namespace)}/{name}".rstrip("/")
        return json.loads(shallow(self.request("GET", path).data))

    def patch(self, kind: str, name: str, namespace: str, part: str = "", **fields: Any) -> None:
        response = self.request("PATCH", f"{collection_path(kind, namespace)}/{name}{part}", fields)
        assert response.status == 200, response.data

    def delete(self, kind: str, name: str, namespace: str = NAMESPACE) -> None:
        response = self.request("DELETE", f"{collection_path(kind, namespace)}/{name}")
        assert response.status == 200, response.data

    def conditions(self, policy: str, namespace: str = NAMESPACE) -> dict[str, Manifest]:
        """Those that are about the policy's current revision, by type."""
        found = self.get("GatewayPolicy", policy, namespace)
        return {
            condition["type"]: condition
            for condition in found.get("status", {}).get("conditions", ())
            if condition["observedGeneration"] == found["metadata"]["generation"]
        }

    def events(self, name: str, namespace: str = NAMESPACE) -> list[Manifest]:
        events = self.get("Event", namespace=namespace)["items"]
        return [event for event in events if event["involvedObject"]["name"] == name]


class Operator(Component):
    """Starts `phasegate operator ARGUMENTS...` on free ports."""

    def __init__(
        self,
        folder: Path,
        kubeconfig: Path,
        *arguments: object,
        port: int | None = None,
        log: str = "operator.log",
        machine: Machine = LOOPBACK,
    ) -> None:
        super().__init__(machine)
        self.port, address = port or free_port(), machine.address
        self.url = f"https://{address}:{self.port}"
        self.environment = {"XDG_STATE_HOME": str(folder / "state")}
        self.credentials = folder / "state" / "phasegate" / f"feed-{self.port}"
        ports = f"--feed={address}:{self.port}", f"--admin={address}:{self.admin_port}"
        self.process = Process(
            [*machine.launcher, *PHASEGATE, "operator", *ports, *arguments],
            folder / log,
            env={"KUBECONFIG": str(kubeconfig), **self.environment},
        )

    def metric(self, name: str) -> float:
        lines = self.admin("/metrics").body.decode().splitlines()
        samples = dict(line.rsplit(" ", 1) for line in lines)
        return float(samples[f"phasegate_operator_{name}"])

    def proxy(self, folder: Path, *arguments: object, via: int | None = None) -> Proxy:
        """A proxy of the same user. Unless it goes `via` a relay, it finds its own credentials."""
        url = f"https://{self.machine.address}:{via or self.port}"
        options = [f"--credentials={self.credentials}"] if via else []
        return Proxy(folder, "proxy", "--operator", url, *options, *arguments, env=self.environment)

"""Phasegate with one worker, and its access log and metrics on."""

import os
from pathlib import Path
from types import SimpleNamespace

from bench.rig import Rig
from bench.workloads import HOST
from e2e.harness import manifests
from e2e.harness.processes import PHASEGATE, Process, free_port

_AS_REGEX = {
    "path_type": "ImplementationSpecific",
    "annotations": {"nginx.ingress.kubernetes.io/use-regex": "true"},
}


def _manifests(rig: Rig) -> manifests.Manifests:
    workload = rig.workload
    backend = SimpleNamespace(host="127.0.0.1", port=rig.backend_port)
    yield manifests.service("web", backend, app_protocol="grpc" if workload.grpc else None)
    paths = dict.fromkeys(workload.patterns if workload.regex else workload.prefixes, "web")
    options = _AS_REGEX if workload.regex else {"tls": "tls" if workload.tls else None}
    for host in workload.host_names:
        yield manifests.ingress(host, host, paths, **options)
    if workload.tls:
        yield manifests.tls_secret("tls", rig.certificate)
    if workload.gateway:
        requests, seconds = workload.limit
        yield manifests.secret("keys", {"public.pem": rig.token_key.read_bytes()})
        yield manifests.policy(
            target=HOST,
            rewrite=[{"path": {"prefix": "/v1/", "to": "/v2/"}}],
            access=[
                {"jwt": {"secretRef": {"name": "keys", "key": "public.pem"}}},
                {"rateLimit": {"requests": requests, "per": f"{seconds}s", "key": "claims.sub"}},
            ],
        )


def start(rig: Rig, folder: Path, port: int) -> Process:
    file = folder / "manifests" / "all.yaml"
    file.parent.mkdir()
    file.write_text(manifests.to_yaml(_manifests(rig)))
    http, https = (free_port(), port) if rig.workload.tls else (port, free_port())
    options = [
        f"--http=127.0.0.1:{http}",
        f"--https=127.0.0.1:{https}",
        f"--admin=127.0.0.1:{free_port()}",
        f"--access-log={os.devnull}",
        "--workers=1",
    ]
    if rig.workload.gateway:
        options.append(f"--redis=redis://127.0.0.1:{rig.redis_port}")
    return Process([*PHASEGATE, "run", file, *options], folder / "output.log")

"""Traefik with metrics and its Redis limiter. Its free edition cannot check tokens."""

import json
import os
from pathlib import Path
from typing import Any

from bench.rig import Rig
from e2e.harness.processes import Process, free_port
from e2e.harness.tools import tool


def _middlewares(rig: Rig) -> dict[str, Any]:
    requests, seconds = rig.workload.limit
    limit = {
        "average": requests,
        "burst": requests,
        "period": f"{seconds}s",
        "sourceCriterion": {"requestHeaderName": "Authorization"},
        "redis": {"endpoints": [f"127.0.0.1:{rig.redis_port}"], "poolSize": 64},
    }
    rewrite = {"regex": "^/v1/(.*)", "replacement": "/v2/$1"}
    return {"limit": {"rateLimit": limit}, "rewrite": {"replacePathRegex": rewrite}}


def start(rig: Rig, folder: Path, port: int) -> Process:
    workload = rig.workload
    router: dict[str, Any] = {"service": "web", "entryPoints": ["web"]}
    backend = {"servers": [{"url": f"http://127.0.0.1:{rig.backend_port}"}]}
    routing: dict[str, Any] = {"http": {"services": {"web": {"loadBalancer": backend}}}}
    if workload.gateway:
        routing["http"]["middlewares"] = _middlewares(rig)
        router["middlewares"] = ["limit", "rewrite"]
    if workload.tls:
        pem = str(rig.certificate_and_key)
        routing["tls"] = {"certificates": [{"certFile": pem, "keyFile": pem}]}
        router["tls"] = {}
    rules = [
        f"Host(`{host}`) && PathPrefix(`{prefix}/`)"
        for host in workload.host_names
        for prefix in workload.prefixes
    ]
    routing["http"]["routers"] = {
        f"route{number}": {**router, "rule": rule} for number, rule in enumerate(rules)
    }
    file = folder / "routing.yaml"
    file.write_text(json.dumps(routing))
    command = [
        tool("traefik"),
        "--global.checkNewVersion=false",
        "--global.sendAnonymousUsage=false",
        f"--entryPoints.web.address=127.0.0.1:{port}",
        f"--entryPoints.metrics.address=127.0.0.1:{free_port()}",
        "--metrics.prometheus.entryPoint=metrics",
        f"--accessLog.filePath={os.devnull}",
        "--accessLog.bufferingSize=100",
        f"--providers.file.filename={file}",
    ]
    return Process(command, folder / "output.log", env={"GOGC": "400"})

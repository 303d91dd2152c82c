"""Times the commands on one Ingress and on many, beside `nginx -t` on as many servers."""

import os
import resource
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path
from statistics import median
from types import SimpleNamespace

from bench.rig import installed
from e2e.harness import manifests
from e2e.harness.processes import PHASEGATE

SIZES = (1, 1000, 10_000)
ROUNDS = 3


def site(number: int) -> manifests.Manifests:
    """An Ingress with a Service, an EndpointSlice and a policy of its own."""
    name = f"site{number}"
    return [
        manifests.ingress(name, f"{name}.example.com", {"/": name, "/api": name}),
        manifests.service(name, SimpleNamespace(host="192.0.2.1", port=8080)),
        manifests.policy(name, name, access=[{"rateLimit": {"requests": 100, "per": "1m"}}]),
    ]


def nginx_site(number: int) -> str:
    location = f"limit_req zone=all; proxy_pass http://site{number};"
    return f"""
        upstream site{number} {{ server 192.0.2.1:8080; }}
        server {{
            listen unix:site.sock; server_name site{number}.example.com;
            location / {{ {location} }} location /api {{ {location} }}
        }}
    """


def commands(size: int, folder: Path) -> dict[str, Sequence[object]]:
    file = folder / "all.yaml"
    file.write_text(manifests.to_yaml(map(site, range(size))))
    (folder / "nginx.conf").write_text(f"""
        pid nginx.pid; error_log stderr; events {{}}
        http {{
            access_log off; server_names_hash_max_size 65536; server_names_hash_bucket_size 128;
            limit_req_zone $binary_remote_addr zone=all:1m rate=100r/m;
            {"".join(map(nginx_site, range(size)))}
        }}
    """)
    return {
        "phasegate --help": [*PHASEGATE, "--help"],
        "phasegate check": [*PHASEGATE, "check", file],
        "phasegate render": [*PHASEGATE, "render", file],
        "phasegate explain": [*PHASEGATE, "explain", "http://site0.example.com/api", "-f", file],
        "phasegate migrate": [*PHASEGATE, "migrate", "-f", file],
        "nginx -t": [installed("nginx"), "-t", "-q", "-p", folder, "-c", "nginx.conf"],
    }


def cpu_seconds(command: Sequence[object], folder: Path) -> float:
    def spent() -> float:
        usage = resource.getrusage(resource.RUSAGE_CHILDREN)
        return usage.ru_utime + usage.ru_stime

    before = spent()
    # An installed copy has its bytecode. Here the first round writes it, which the median hides.
    env = {**os.environ, "KUBECONFIG": os.devnull, "PYTHONPYCACHEPREFIX": str(folder / "bytecode")}
    env.pop("PYTHONDONTWRITEBYTECODE", None)
    subprocess.run(
        list(map(str, command)), cwd=folder, env=env, stdout=subprocess.DEVNULL, check=True
    )
    return spent() - before


def main() -> None:
    rows: dict[str, list[str]] = {}
    for size in SIZES:
        with tempfile.TemporaryDirectory() as name:
            for title, command in commands(size, Path(name)).items():
                times = [cpu_seconds(command, Path(name)) for _ in range(ROUNDS)]
                rows.setdefault(title, []).append(f"{median(times):.2f}")
    print("| CPU seconds |", " | ".join(f"{size:,}" for size in SIZES), "|")
    print("|---" * (len(SIZES) + 1) + "|")
    for title, cells in rows.items():
        print(f"| `{title}` |", " | ".join(cells), "|")


if __name__ == "__main__":
    main()

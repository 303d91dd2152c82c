"""Finds the gateway to ask: a `phasegate run` on this machine, or a release in a cluster."""

import os
import sys
from contextlib import suppress
from functools import partial
from pathlib import Path

from phasegate_cli.live.link import Link, LiveError, send_directly
from phasegate_cli.options.target import Target
from phasegate_cli.options.values import address, parsed
from phasegate_core import inspection
from phasegate_core.inspection import Survey

_USUAL_PORT = 9090


def find_gateway(target: Target) -> Link:
    if target.admin:
        return _local(*parsed("admin", address, target.admin))
    is_plugin = Path(sys.argv[0]).name.startswith("kubectl")
    if not (any(target) or is_plugin) and (link := _on_this_machine()):
        return link
    from phasegate_cli.live.cluster import cluster_link  # only a cluster needs aiohttp

    return cluster_link(target)


def _on_this_machine() -> Link | None:
    """A `phasegate run` to ask, or None if it is for the cluster to answer."""
    has_cluster = _has_cluster()
    folder = _token_file(0).parent
    ports = [path.name.removeprefix("admin-") for path in folder.glob("admin-*")]
    wanted = [_USUAL_PORT] if has_cluster else map(int, filter(str.isdecimal, ports))
    running = list(filter(None, map(_running, sorted(wanted))))
    if len(running) > 1:
        names = ", ".join(link.name for link in running)
        raise LiveError(f"there are several gateways ({names}); choose one with --admin")
    if not (running or has_cluster):
        raise LiveError("there is no kubeconfig, and no `phasegate run` on this machine")
    return running[0] if running else None


def _has_cluster() -> bool:
    variables = ("KUBECONFIG", "KUBERNETES_SERVICE_HOST")
    return any(map(os.environ.get, variables)) or os.path.exists(
        os.path.expanduser("~/.kube/config")
    )


def _token_file(port: int) -> Path:
    return Path(os.path.expanduser(inspection.local_token_file(os.environ, port)))


def _local(host: str, port: int) -> Link:
    name = f"the proxy at {host}:{port}"
    token = os.environ.get("PHASEGATE_ADMIN_TOKEN", "").strip()
    if not token and host in ("", "localhost", "127.0.0.1", "::1"):
        with suppress(OSError):
            token = _token_file(port).read_text()
    if not (token.isascii() and token.isprintable() and token):
        raise LiveError(
            f"there is no token for {name}: it is not a `phasegate run` of this user, "
            "and PHASEGATE_ADMIN_TOKEN does not hold one"
        )
    return Link(name, token.encode(), partial(send_directly, host, port))


def _running(port: int) -> Link | None:
    """A proxy that was killed leaves its token behind."""
    with suppress(LiveError):
        if _token_file(port).exists():
            link = _local("127.0.0.1", port)
            link.ask(Survey())
            return link
    return None

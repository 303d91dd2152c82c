"""`phasegate demo`: the quickstart's manifests, in front of a backend that echoes requests."""

import json
import shutil
import socket
import tempfile
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from pathlib import Path

import jwt
import typer
from aiohttp import web
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat

from phasegate_cli.actions.run import report
from phasegate_cli.actions.serving import serve
from phasegate_cli.options.values import address, parsed
from phasegate_core.snapshot import Update
from phasegate_operator.files.source import FileSource
from phasegate_operator.render import Settings
from phasegate_proxy.addresses import spelled
from phasegate_proxy.processes.feed import Apply
from phasegate_proxy.processes.supervisor import serve_alone
from phasegate_proxy.settings import ProxySettings

_LOOPBACK = "127.0.0.1"
_QUICKSTART = Path(__file__).parent.with_name("quickstart")
_TOKEN_SECONDS = 7 * 86400

_TOUR = """
Phasegate is serving {url}. Try these in another terminal:

  # 200: a public path. The sample backend shows the request that reached it.
  curl -i {url}/

  # 401: the API needs a token.
  curl -i {url}/v1/orders

  # 200: /v1/ becomes /v2/, `platform` is copied to `client`, and X-User names the caller.
  curl -i '{url}/v1/orders?platform=ios' -H 'Authorization: Bearer {alice}'

  # 403: Alice is not an admin.
  curl -i {url}/admin/ -H 'Authorization: Bearer {alice}'

  # 200: Bob is.
  curl -i {url}/admin/ -H 'Authorization: Bearer {bob}'

  # 429: each user has 10 requests a minute, and Carol sends 12.
  curl -s -o /dev/null -w '%{{http_code}}\\n' '{url}/v1/orders?n=[1-12]' \
-H 'Authorization: Bearer {carol}'

Edit {policy} and the change applies at once.
The access log follows. Ctrl-C ends the demo and removes that folder.
"""


def demo(http: str | None) -> None:
    host, port = parsed("http", address, http) if http else (_LOOPBACK, _free_port(8080))
    port = port or _free_port(0)
    settings = ProxySettings(http=(host, port), admin=(_LOOPBACK, _free_port(9090)))

    with tempfile.TemporaryDirectory(prefix="phasegate-demo-") as name:
        folder = Path(name)
        for file in _QUICKSTART.glob("*.yaml"):
            shutil.copyfile(file, folder / file.name)
        sign = _make_keys(folder / "keys.yaml")
        tour = _TOUR.format(
            url=f"http://{spelled((host or _LOOPBACK, port))}",
            policy=folder / "policy.yaml",
            alice=sign("alice", "customer"),
            bob=sign("bob", "admin"),
            carol=sign("carol", "customer"),
        )

        serve(_serve_folder(folder, settings, tour))


async def _serve_folder(folder: Path, settings: ProxySettings, tour: str) -> None:
    async with _sample_backend() as backend:
        files = FileSource(
            [folder], Settings(ingress_class=None, backends={"shop": (backend,)}), report
        )

        async def source(apply: Apply) -> None:
            async def apply_and_introduce(update: Update) -> None:
                await apply(update)
                if update.full:
                    typer.echo(tour)

            await files(apply_and_introduce)

        await serve_alone(settings, source, files.problems)


def _free_port(preferred: int) -> int:
    try:
        with socket.create_server((_LOOPBACK, preferred)) as probe:
            return int(probe.getsockname()[1])
    except OSError:
        if not preferred:
            raise
        return _free_port(0)


def _make_keys(secret_file: Path) -> Callable[[str, str], str]:
    """Write a new public key as a Secret. Returns what signs tokens, given a user and a role."""
    key = Ed25519PrivateKey.generate()
    pem = key.public_key().public_bytes(Encoding.PEM, PublicFormat.SubjectPublicKeyInfo)
    secret = {
        "apiVersion": "v1",
        "kind": "Secret",
        "metadata": {"name": "jwt-keys"},
        "stringData": {"public.pem": pem.decode()},
    }
    secret_file.write_text(json.dumps(secret, indent=2))
    expiry = int(time.time()) + _TOKEN_SECONDS
    return lambda user, role: jwt.encode({"sub": user, "role": role, "exp": expiry}, key, "EdDSA")


@asynccontextmanager
async def _sample_backend() -> AsyncIterator[tuple[str, int]]:
    async def echo(request: web.BaseRequest) -> web.Response:
        seen = {
            "method": request.method,
            "target": request.raw_path,
            "headers": dict(request.headers),
        }
        return web.json_response(text=json.dumps(seen, indent=2) + "\n")

    runner = web.ServerRunner(web.Server(echo, access_log=None))
    await runner.setup()
    try:
        await web.TCPSite(runner, _LOOPBACK, 0).start()
        yield runner.addresses[0]
    finally:
        await runner.cleanup()

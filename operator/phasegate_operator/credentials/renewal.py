"""Creates and renews the release's credentials.

Every replica does so, leader or not. Writes are conditional, so a race has one winner.
"""

import asyncio
import base64
import contextlib
import hmac
import logging
import os
import secrets
import tempfile
from collections.abc import Callable, Sequence
from datetime import UTC, datetime, timedelta
from http import HTTPStatus
from pathlib import Path
from typing import Any
from urllib.parse import urljoin

from phasegate_core.feed import AUTHORITY_FILE, CERTIFICATE_FILE, KEY_FILE
from phasegate_core.inspection import TOKEN_FILE
from phasegate_operator.credentials.authority import Authority, Pair, self_signed
from phasegate_operator.credentials.tls import ServerTls
from phasegate_operator.kube.api import Api, ApiError
from phasegate_operator.options import Options, StartupError
from phasegate_operator.render.interface import ObjectKey
from phasegate_operator.trouble import Trouble

logger = logging.getLogger(__name__)

Data = dict[str, bytes]

_CHECK_SECONDS = 5
_RETRY_SECONDS = 0.5
_REDIS_BUS_LIFE = timedelta(days=100 * 365)


class Credentials:
    def __init__(
        self, api: Api, options: Options, servers: Sequence[ServerTls], folder: Path | None
    ) -> None:
        self._api = api
        self._options = options
        self._servers = servers
        self._folder = folder
        self.admin_token = b""
        self._trouble = Trouble("create or renew the credentials")
        self._webhook_trouble = Trouble("give the webhook its caBundle and path")

    @property
    def webhook_path(self) -> str:
        """Its answers describe any namespace's objects, so only the API server is told where."""
        return f"/validate/{hmac.new(self.admin_token, b'webhook', 'sha256').hexdigest()}"

    async def run(self) -> None:
        while True:
            await asyncio.sleep(_CHECK_SECONDS)
            await self.ensure()

    async def ensure(self) -> None:
        while True:
            try:
                return await self._renew()
            except ApiError as error:
                if error.status != HTTPStatus.CONFLICT:
                    self._trouble.report(error)
                    await asyncio.sleep(_RETRY_SECONDS)

    async def _renew(self) -> None:
        now = datetime.now(UTC)
        # First, because a proxy's pod starts once it has its own Secret, and then reads this one.
        await self._keep("redis", lambda data: _redis_credentials(data, now))
        self.admin_token = (await self._keep("admin", _admin_credentials))["token"]
        saved = await self._keep("authority", lambda data: _roots(data, now))
        authority = Authority(saved, now)
        token = {TOKEN_FILE: self.admin_token}
        files = await self._keep(
            "proxy-credentials", lambda old: _proxy_files(old, authority) | token
        )
        for server in self._servers:
            server.renew(authority)
        if self._folder:
            _write_privately(self._folder, files)
        self._trouble.clear()
        if self._options.webhook:
            await self._give_to_webhook(authority.bundle)

    async def _keep(self, role: str, revise: Callable[[Data], Data]) -> Data:
        key = self._options.own("Secret", role)
        secret = await self._api.get(key)
        old = {k: base64.b64decode(value) for k, value in (secret or {}).get("data", {}).items()}
        if (new := revise(old)) == old:
            return old
        data = {name: base64.b64encode(value).decode() for name, value in new.items()}
        labels = {"app.kubernetes.io/name": "phasegate", "app.kubernetes.io/component": role}
        fields = {"data": data} if secret else {"data": data, "metadata": {"labels": labels}}
        try:
            await self._api.save(key, secret, **fields)
        except ApiError as error:
            if secret or error.status != HTTPStatus.NOT_FOUND:
                raise
            await self._api.save(ObjectKey("Namespace", "", key.namespace), None)
            logger.info("Created the namespace %s", key.namespace)
            await self._api.save(key, None, **fields)
        logger.info("%s the %s", "Renewed" if secret else "Created", key)
        return new

    async def _give_to_webhook(self, bundle: bytes) -> None:
        name = f"{self._options.name}.{self._options.namespace}"
        key = ObjectKey("ValidatingWebhookConfiguration", "", name)
        try:
            configuration = await self._api.get(key) or {}
            old = configuration.get("webhooks", [])
            new = [_completed(webhook, bundle, self.webhook_path) for webhook in old]
            if new != old:
                await self._api.patch(key, configuration, webhooks=new)
        except ApiError as error:
            if error.status != HTTPStatus.CONFLICT:
                self._webhook_trouble.report(error)
        else:
            self._webhook_trouble.clear()


def _completed(webhook: dict[str, Any], bundle: bytes, path: str) -> dict[str, Any]:
    client = webhook["clientConfig"] | {"caBundle": base64.b64encode(bundle).decode()}
    if "url" in client:
        client["url"] = urljoin(client["url"], path)
    else:
        client["service"] = client["service"] | {"path": path}
    return webhook | {"clientConfig": client}


def _admin_credentials(data: Data) -> Data:
    return data | {"token": data.get("token") or secrets.token_hex(32).encode()}


def _roots(data: Data, now: datetime) -> Data:
    try:
        return Authority(data, now).to_save()
    except (ValueError, TypeError):
        raise ApiError("the authority's Secret is damaged; delete it to get a new one") from None


def _proxy_files(data: Data, authority: Authority) -> Data:
    with contextlib.suppress(KeyError, ValueError, TypeError):
        if authority.is_fresh(Pair.from_pem(data[CERTIFICATE_FILE], data[KEY_FILE])):
            return data | {AUTHORITY_FILE: authority.bundle}
    return _files(authority.issue_client()) | {AUTHORITY_FILE: authority.bundle}


def _redis_credentials(data: Data, now: datetime) -> Data:
    """Never changed once made, because Redis and the proxies read them only when they start."""
    data = {"password": secrets.token_hex(32).encode()} | data
    if not data.keys() >= {CERTIFICATE_FILE, KEY_FILE}:
        data |= _files(self_signed("Phasegate Redis", now, _REDIS_BUS_LIFE))
    return data


def _files(pair: Pair) -> Data:
    return {CERTIFICATE_FILE: pair.certificate_pem, KEY_FILE: pair.key_pem}


def _write_privately(folder: Path, files: Data) -> None:
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        for name, content in files.items():
            path = folder / name
            if not path.exists() or path.read_bytes() != content:
                with tempfile.NamedTemporaryFile(dir=folder, delete=False) as file:
                    file.write(content)
                os.replace(file.name, path)
    except OSError as error:
        raise StartupError(
            f"cannot write the proxies' credentials to {folder}: {error.strerror}; "
            "name another folder with --credentials"
        ) from None

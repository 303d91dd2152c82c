"""Keeps the renderer's memory in a ConfigMap, so that it outlives the operator."""

import asyncio
import base64
import gzip
import logging
import zlib
from collections.abc import Awaitable, Callable

import msgspec

from phasegate_operator.kube.api import Api, ApiError
from phasegate_operator.lease import Lease
from phasegate_operator.render.interface import Memory, ObjectKey
from phasegate_operator.trouble import Trouble

logger = logging.getLogger(__name__)

_ENTRY = "state.json.gz"
_PAUSE_SECONDS = 1


class SavedState:
    def __init__(self, api: Api, key: ObjectKey, lease: Lease) -> None:
        self._api = api
        self._key = key
        self._lease = lease
        self._trouble = Trouble(f"read or write the {key}")
        self.outdated = asyncio.Event()

    async def load(self) -> Memory:
        while True:
            try:
                saved = await self._api.get(self._key)
                break
            except ApiError as error:
                self._trouble.report(error)
                await asyncio.sleep(_PAUSE_SECONDS)
        if saved is None:
            return Memory()
        try:
            content = gzip.decompress(base64.b64decode(saved["binaryData"][_ENTRY]))
            return msgspec.json.decode(content, type=Memory)
        except (KeyError, OSError, EOFError, zlib.error, msgspec.DecodeError):
            logger.error("The %s is damaged, so each host goes to its oldest Ingress", self._key)
            return Memory()

    async def keep_saved(self, memory: Callable[[], Awaitable[Memory]]) -> None:
        while True:
            await self.outdated.wait()
            await self._lease.wait_until_held()
            await self.save(memory)
            await asyncio.sleep(_PAUSE_SECONDS)

    async def save(self, memory: Callable[[], Awaitable[Memory]]) -> None:
        self.outdated.clear()
        saved = False
        try:
            content = await asyncio.to_thread(gzip.compress, msgspec.json.encode(await memory()), 6)
            entries = {_ENTRY: base64.b64encode(content).decode()}
            await self._api.save(self._key, await self._api.get(self._key), binaryData=entries)
            saved = True
            self._trouble.clear()
        except ApiError as error:
            self._trouble.report(error)
        finally:
            if not saved:
                self.outdated.set()

"""Finds the API server and its credentials, as kubectl and in-cluster clients do."""

import os
import socket
import ssl
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import aiohttp
import kubernetes.config
from kubernetes.client import Configuration

from phasegate_operator.kube.api import Api
from phasegate_operator.options import StartupError

_client_config: Any = kubernetes.config
_KEEPALIVE = {"TCP_KEEPIDLE": 5, "TCP_KEEPINTVL": 1, "TCP_KEEPCNT": 4}


class Login:
    def __init__(self, context: str | None = None) -> None:
        kubeconfig = os.environ.get("KUBECONFIG")
        self.in_cluster = not kubeconfig and "KUBERNETES_SERVICE_HOST" in os.environ
        source = kubeconfig or str(Path.home() / ".kube" / "config")
        self._config: Any = Configuration()
        try:
            if self.in_cluster:
                source = "the pod's service account"
                _client_config.load_incluster_config(self._config)
            else:
                _client_config.load_kube_config(
                    source, context, client_configuration=self._config, persist_config=False
                )
            self._tls = self._tls_context()
        except Exception as error:  # The library lets parsers' and plugins' errors through.
            raise StartupError(
                f"cannot log in to Kubernetes with {source}: {' '.join(str(error).split())}"
            ) from None
        self.server: str = self._config.host.rstrip("/")
        self.path = urlsplit(self.server).path
        """What precedes the API's own paths, if the server is behind a gateway."""

    def session(self, *middlewares: aiohttp.ClientMiddlewareType) -> aiohttp.ClientSession:
        """A session on the running loop, whose requests are authenticated."""
        return aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(ssl=self._tls, limit=0, socket_factory=_probing_socket),
            headers={"User-Agent": "phasegate"},
            proxy=self._config.proxy or None,
            middlewares=(*middlewares, self._authenticate),
        )

    @asynccontextmanager
    async def api(self) -> AsyncIterator[Api]:
        async with self.session() as session:
            yield Api(self.server, session)

    async def _authenticate(
        self, request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
    ) -> aiohttp.ClientResponse:
        # Asked for each time, because the library renews a token that is about to expire.
        if token := self._config.get_api_key_with_prefix("BearerToken"):
            request.headers["Authorization"] = token.strip()
        request.server_hostname = self._config.tls_server_name
        return await send(request)

    def _tls_context(self) -> ssl.SSLContext:
        context = ssl.create_default_context(cafile=self._config.ssl_ca_cert)
        # Many clusters' authorities lack extensions that Python 3.13 began to require.
        context.verify_flags &= ~ssl.VERIFY_X509_STRICT
        if not self._config.verify_ssl:
            context.check_hostname = False
            context.verify_mode = ssl.CERT_NONE
        if self._config.cert_file:
            context.load_cert_chain(self._config.cert_file, self._config.key_file)
        return context


def _probing_socket(address: aiohttp.AddrInfoType) -> socket.socket:
    """A watch is silent alike when nothing changes and when its server's machine has gone."""
    connection = socket.socket(*address[:3])
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    for name, value in _KEEPALIVE.items():
        if hasattr(socket, name):
            connection.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)
    return connection

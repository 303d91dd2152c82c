"""Puts the operator's parts together and runs them until it is told to stop."""

import asyncio
import contextlib
import logging
import os
import shlex
import signal
import socket
from pathlib import Path

from aiohttp import web

from phasegate_core import feed as wire
from phasegate_core.inspection import ADDRESS_ANNOTATION
from phasegate_operator import admission, metrics
from phasegate_operator.admin import admin_address, admin_routes
from phasegate_operator.controller import Controller
from phasegate_operator.credentials.renewal import Credentials
from phasegate_operator.credentials.tls import ServerTls
from phasegate_operator.feed.server import FeedServer
from phasegate_operator.kube.api import Api
from phasegate_operator.kube.login import Login
from phasegate_operator.lease import Lease
from phasegate_operator.options import Address, Options, StartupError
from phasegate_operator.watching.mirror import Mirror
from phasegate_operator.watching.watches import start_watches

logger = logging.getLogger(__name__)

_HAND_OVER_SECONDS = 2


async def operate(options: Options) -> None:
    """Raises `StartupError` for a set-up that cannot work; waits out anything else."""
    login = Login()
    async with login.api() as api, contextlib.AsyncExitStack() as servers:
        await _Operator(options, login, api, servers).run()


class _Operator:
    def __init__(
        self, options: Options, login: Login, api: Api, servers: contextlib.AsyncExitStack
    ) -> None:
        self._options = options
        self._login = login
        self._api = api
        self._servers = servers
        # Bound first, so that a port in use is reported before anything is written.
        self._feed_socket = _bind("--feed", options.feed)
        self._webhook_socket = options.webhook and _bind("--webhook", options.webhook)
        self._admin_socket = options.admin and _bind("--admin", options.admin)
        self._port: int = self._feed_socket.getsockname()[1]
        identity = f"{socket.gethostname()}_{options.feed[0]}:{self._port}"
        self._lease = Lease(api, options.own("Lease", "operator"), identity)
        self._mirror = Mirror(api, options.namespaces, options.namespace)
        self._feed = FeedServer(lambda: self._lease.held)
        self._controller = Controller(options, api, self._mirror, self._lease, self._feed)

    async def run(self) -> None:
        work = asyncio.create_task(self._work())
        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, work.cancel)
        try:
            with contextlib.suppress(asyncio.CancelledError):
                await work
        except* StartupError as errors:
            raise errors.exceptions[0] from None
        finally:
            self._feed.withdraw()
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_HAND_OVER_SECONDS):
                    await self._controller.save_state()
                    await self._lease.release()

    async def _work(self) -> None:
        options = self._options
        service = f"{options.own('Service', 'operator').name}.{options.namespace}.svc"
        feed_tls = ServerTls([wire.OPERATOR_NAME], verify_clients=True)
        webhook_tls = ServerTls([service, "localhost", "127.0.0.1", "::1"], verify_clients=False)
        folder = self._credentials_folder()
        credentials = Credentials(self._api, options, [feed_tls, webhook_tls], folder)
        await self._serve_admin(credentials)
        await credentials.ensure()
        await self._listen(self._feed_socket, feed_tls, web.get(wire.PATH, self._feed.handle))
        if self._webhook_socket:
            webhook = admission.Webhook(
                self._controller.review,
                self._controller.can_review,
                lambda: credentials.webhook_path,
                warn_only=options.shadow,
            )
            route = web.post(admission.ROUTE, webhook.handle)
            await self._listen(self._webhook_socket, webhook_tls, route)
        if folder:
            logger.info("Start a proxy with: %s", self._proxy_command(folder))
        # Before the watches, so that an operator that leads at once lists only once.
        await self._lease.contend()
        start_watches(self._login, options.namespaces, self._mirror)
        async with asyncio.TaskGroup() as tasks:
            for part in (credentials, self._lease, self._controller, self._mirror):
                tasks.create_task(part.run())

    def _credentials_folder(self) -> Path | None:
        if self._options.credentials or self._login.in_cluster:
            return self._options.credentials
        return Path(wire.default_credentials(os.environ, self._port)).expanduser()

    def _proxy_command(self, folder: Path) -> str:
        host = self._options.feed[0]
        host = "127.0.0.1" if host in ("", "0.0.0.0", "::") else host
        url = f"https://[{host}]:{self._port}" if ":" in host else f"https://{host}:{self._port}"
        flags = ["--credentials", str(folder.absolute())] if self._options.credentials else []
        return shlex.join(["phasegate", "proxy", "--operator", url, *flags])

    async def _serve_admin(self, credentials: Credentials) -> None:
        where = self._admin_socket and admin_address(self._admin_socket, self._login.in_cluster)
        self._lease.annotations[ADDRESS_ANNOTATION] = where or ""
        if not self._admin_socket:
            return
        metrics.LEADER.set_function(lambda: self._lease.held)
        metrics.PROXIES.set_function(lambda: self._feed.proxies)
        metrics.PUBLISHED.set_function(lambda: self._feed.version)
        metrics.ACKNOWLEDGED.set_function(lambda: self._feed.acknowledged)
        metrics.REFERENCES.set_function(lambda: len(self._mirror.references))
        routes = admin_routes(self._controller, self._feed, credentials)
        await self._listen(self._admin_socket, None, *routes)

    async def _listen(
        self, listener: socket.socket, tls: ServerTls | None, *routes: web.RouteDef
    ) -> None:
        application = web.Application(client_max_size=admission.MAX_REVIEW_BYTES)
        application.add_routes(routes)
        runner = web.AppRunner(application, access_log=None, shutdown_timeout=0.5)
        await runner.setup()
        self._servers.push_async_callback(runner.cleanup)
        context = tls.listening_context if tls else None
        await web.SockSite(runner, listener, ssl_context=context).start()


def _bind(option: str, address: Address) -> socket.socket:
    host, port = address
    dual_stack = not host and socket.has_dualstack_ipv6()
    family = socket.AF_INET6 if dual_stack or ":" in host else socket.AF_INET
    try:
        return socket.create_server(address, family=family, dualstack_ipv6=dual_stack)
    except OSError as error:
        cause = str(error.strerror).partition(" (while")[0]
        raise StartupError(f"cannot listen on {host}:{port} for {option}: {cause}") from None

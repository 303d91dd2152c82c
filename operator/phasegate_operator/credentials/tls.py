"""The operator's own TLS identity, which can be replaced while its ports stay open."""

import ssl
import tempfile
from collections.abc import Sequence

from phasegate_operator.credentials.authority import Authority, Pair


class ServerTls:
    def __init__(self, names: Sequence[str], *, verify_clients: bool) -> None:
        self._names = names
        self._verify_clients = verify_clients
        self._identity: Pair | None = None
        self._bundle = b""
        self.listening_context = self._current = self._new_context()
        self.listening_context.sni_callback = self._switch

    def renew(self, authority: Authority) -> None:
        if self._identity and authority.is_fresh(self._identity):
            if authority.bundle == self._bundle:
                return
        else:
            self._identity = authority.issue_server(self._names)
        self._bundle = authority.bundle
        # A new context, because an old one cannot be made to forget a root.
        context = self._new_context()
        context.load_verify_locations(cadata=self._bundle.decode())
        with tempfile.NamedTemporaryFile() as file:
            file.write(self._identity.certificate_pem + self._identity.key_pem)
            file.flush()
            context.load_cert_chain(file.name)
        self._current = context

    def _switch(self, connection: ssl.SSLObject | ssl.SSLSocket, *_: object) -> None:
        connection.context = self._current

    def _new_context(self) -> ssl.SSLContext:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.minimum_version = ssl.TLSVersion.TLSv1_3
        context.num_tickets = 0  # A resumed session would skip the check of the client.
        if self._verify_clients:
            context.verify_mode = ssl.CERT_REQUIRED
        return context

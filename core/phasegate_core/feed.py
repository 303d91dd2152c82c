"""What the operator and the proxy agree on about the feed.

The feed is a WebSocket over mutual TLS. A proxy dials `PATH` with its `Position` as the query.
The operator sends one `Delivery` at a time and waits for its version to come back as text.
"""

from collections.abc import Mapping
from typing import NamedTuple

import msgspec
from msgspec import Struct

from phasegate_core.snapshot import Update

PATH = "/feed/v1"
OPERATOR_NAME = "operator.phasegate.internal"
"""The name in the operator's certificate, whatever address a proxy reaches it by."""
AUTHORITY_FILE, CERTIFICATE_FILE, KEY_FILE = "ca.crt", "tls.crt", "tls.key"
HEARTBEAT_SECONDS = 10.0


class Position(NamedTuple):
    """Orders configurations: each holder of the Lease has a higher term than the one before."""

    term: int = 0
    version: int = 0


class Delivery(Struct, frozen=True):
    term: int
    update: Update

    @property
    def position(self) -> Position:
        return Position(self.term, self.update.version)


encode_delivery = msgspec.msgpack.Encoder().encode
decode_delivery = msgspec.msgpack.Decoder(Delivery).decode


def default_credentials(environment: Mapping[str, str], port: int) -> str:
    """Where this user's operator on `port` leaves credentials for proxies on the same machine."""
    return f"{environment.get('XDG_STATE_HOME') or '~/.local/state'}/phasegate/feed-{port}"

"""A name server on loopback that answers from a table."""

import contextlib
import socket
import struct
import threading
from ipaddress import ip_address

from e2e.harness.processes import free_port

_TYPES, _NO_SUCH_NAME = {4: 1, 6: 28}, 3


class NameServer(contextlib.AbstractContextManager):
    def __init__(self):
        self.addresses = {}
        """The addresses of each name, or None for a name that is never answered."""
        self.asked = set()
        self._socket = socket.socket(type=socket.SOCK_DGRAM)
        self._socket.bind(("127.0.0.1", port := free_port()))
        self.address = f"127.0.0.1:{port}"
        threading.Thread(target=self._serve, daemon=True).start()

    def __exit__(self, *_):
        self._socket.close()

    def _serve(self):
        with contextlib.suppress(OSError):
            while True:
                query, client = self._socket.recvfrom(4096)
                if reply := self._reply(query):
                    self._socket.sendto(reply, client)

    def _reply(self, query):
        labels, at = [], 12
        while size := query[at]:
            labels.append(query[at + 1 : at + 1 + size].decode().lower())
            at += 1 + size
        self.asked.add(name := ".".join(labels))
        if (addresses := self.addresses.get(name, [])) is None:
            return None
        kind = int.from_bytes(query[at + 1 : at + 3])
        records = [
            struct.pack("!HHHIH", 0xC00C, kind, 1, 1, len(address.packed)) + address.packed
            for address in map(ip_address, addresses)
            if _TYPES[address.version] == kind
        ]
        counts = struct.pack("!5H", 0x8180 | _NO_SUCH_NAME * (not addresses), 1, len(records), 0, 0)
        return b"".join([query[:2], counts, query[12 : at + 5], *records])

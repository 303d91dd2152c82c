"""A name server on loopback that answers from a table."""

import contextlib
import socket
import struct
import threading

from e2e.harness.processes import free_port

_A, _NO_SUCH_NAME = 1, 3


class NameServer(contextlib.AbstractContextManager):
    def __init__(self):
        self.addresses = {}
        """An IPv4 address for each name, or None for a name that is never answered."""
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
        address, record = self.addresses.get(name, ""), b""
        if address is None:
            return None
        if address and int.from_bytes(query[at + 1 : at + 3]) == _A:
            record = struct.pack("!HHHIH", 0xC00C, _A, 1, 1, 4) + socket.inet_aton(address)
        flags = 0x8180 | (0 if address else _NO_SUCH_NAME)
        return (
            query[:2]
            + struct.pack("!5H", flags, 1, bool(record), 0, 0)
            + query[12 : at + 5]
            + record
        )

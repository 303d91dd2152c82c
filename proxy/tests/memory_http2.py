"""The far end of an HTTP/2 connection to or from a `MemoryProxy`."""

from e2e.harness.frames import Frames


class Peer(Frames):
    def __init__(self, end, *, is_client, settings=None):
        super().__init__()
        self.end = end
        self.send(self.greeting(is_client=is_client, settings=settings))
        self.send(self.settings_ack())

    def send(self, *pieces):
        """Each piece arrives in a read of its own."""
        self.end.send(*pieces)
        self.receive(self.end.take())
        return self

    def __getitem__(self, stream):
        return self.send().streams[stream]

    def fill(self, stream):
        """Send body bytes until the proxy stops taking them, and say how many it took."""
        total = 0
        while (size := self.send().window(stream)) > 0:
            self.send(self.data(stream, bytes(size)))
            total += size
            assert total < 1 << 23, "the proxy takes without bound"
        return total


def connect(proxy, settings=None):
    return Peer(proxy.connect(), is_client=True, settings=settings)


def accept(proxy, settings=None):
    """Greets the connection that the proxy has just opened to a backend."""
    return Peer(proxy.upstreams[-1], is_client=False, settings=settings)

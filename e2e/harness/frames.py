"""Either end of an HTTP/2 connection, frame by frame, with no code in common with the proxy.

It checks nothing and does no I/O, so a test can send what no real client would.
"""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field

import hpack
from hyperframe import frame as frames

from e2e.harness.manifests import HOST
from e2e.harness.wire import Fields, Message

PREFACE = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"
FRAME_SIZE = 16_384
DEFAULT_WINDOW = 65_535
WIDEST_WINDOW = 2**31 - 1
MAX_STREAMS, INITIAL_WINDOW = 3, 4
PROTOCOL_ERROR, INTERNAL_ERROR, REFUSED_STREAM, CANCEL = 1, 2, 7, 8


@dataclass
class Stream:
    """What the other side has sent on one stream."""

    heads: list[Fields] = field(default_factory=list)
    body: bytearray = field(default_factory=bytearray)
    has_ended: bool = False
    reset: int | None = None
    credit: int = 0
    """Window updates, less the body bytes that this side has sent."""

    @property
    def message(self) -> Message:
        """As HTTP/1 would spell it, without interim responses."""
        head, *trailers = [h for h in self.heads if not dict(h).get(":status", "").startswith("1")]
        pseudo = dict(head)
        line = f"HTTP/2 {pseudo[':status']}" if ":status" in pseudo else ""
        line = line or f"{pseudo[':method']} {pseudo[':path']} HTTP/2"
        return Message(line, head, bytes(self.body), trailers[0] if trailers else [])


class Frames:
    """Methods return bytes to send. `receive` records what arrives."""

    def __init__(self) -> None:
        self.streams: defaultdict[int, Stream] = defaultdict(Stream)
        self.settings: dict[int, int] = {}
        self.goaways: list[frames.GoAwayFrame] = []
        self.pongs = 0
        self._encoder, self._decoder = hpack.Encoder(), hpack.Decoder(1 << 20)
        self._unread, self._block = bytearray(), b""

    def greeting(self, *, is_client: bool, settings: dict[int, int] | None = None) -> bytes:
        """By default with windows so wide that the other side never waits."""
        own = frames.SettingsFrame(0, {INITIAL_WINDOW: WIDEST_WINDOW, **(settings or {})})
        return (
            PREFACE * is_client + own.serialize() + self.credit(0, WIDEST_WINDOW - DEFAULT_WINDOW)
        )

    def settings_ack(self) -> bytes:
        return frames.SettingsFrame(0, flags=["ACK"]).serialize()

    def headers(self, stream: int, pairs: Iterable[tuple[str, str]], *, end: bool = False) -> bytes:
        encoded = [(name.encode("latin-1"), value.encode("latin-1")) for name, value in pairs]
        block = self._encoder.encode(encoded, huffman=False)
        first, *rest = _pieces(block)
        parts = [frames.HeadersFrame(stream, first, flags=["END_STREAM"] * end)]
        parts += [frames.ContinuationFrame(stream, piece) for piece in rest]
        parts[-1].flags.add("END_HEADERS")
        return b"".join(part.serialize() for part in parts)

    def request(
        self,
        stream: int,
        *extra: tuple[str, str],
        method: str = "GET",
        path: str = "/",
        host: str = HOST,
        end: bool = True,
    ) -> bytes:
        pseudo = [(":method", method), (":scheme", "http"), (":authority", host), (":path", path)]
        return self.headers(stream, [*pseudo, *extra], end=end)

    def data(self, stream: int, data: bytes, *, end: bool = False) -> bytes:
        parts = [frames.DataFrame(stream, piece) for piece in _pieces(data)]
        if end:
            parts[-1].flags.add("END_STREAM")
        for each in (0, stream):
            self.streams[each].credit -= len(data)
        return b"".join(part.serialize() for part in parts)

    def window(self, stream: int) -> int:
        """How many body bytes may be sent now."""
        initial = self.settings.get(INITIAL_WINDOW, DEFAULT_WINDOW)
        return min(initial + self.streams[stream].credit, DEFAULT_WINDOW + self.streams[0].credit)

    def credit(self, stream: int, size: int) -> bytes:
        return frames.WindowUpdateFrame(stream, size).serialize()

    def reset(self, stream: int, code: int = CANCEL) -> bytes:
        return frames.RstStreamFrame(stream, code).serialize()

    def ping(self) -> bytes:
        return frames.PingFrame(0).serialize()

    def goaway(self, last_stream: int) -> bytes:
        return frames.GoAwayFrame(0, last_stream).serialize()

    def receive(self, data: bytes) -> None:
        unread = self._unread
        unread += data.removeprefix(PREFACE)
        while len(unread) >= 9 and len(unread) >= (end := 9 + int.from_bytes(unread[:3])):
            frame, _ = frames.Frame.parse_frame_header(memoryview(bytes(unread[:9])))
            frame.parse_body(memoryview(bytes(unread[9:end])))
            del unread[:end]
            self._note(frame, self.streams[frame.stream_id])

    def _note(self, frame: frames.Frame, stream: Stream) -> None:
        stream.has_ended |= "END_STREAM" in frame.flags
        match frame:
            case frames.DataFrame():
                stream.body += frame.data
            case frames.HeadersFrame() | frames.ContinuationFrame():
                self._block += frame.data
                if "END_HEADERS" in frame.flags:
                    pairs, self._block = self._decoder.decode(self._block, raw=True), b""
                    stream.heads.append([(n.decode(), v.decode("latin-1")) for n, v in pairs])
            case frames.WindowUpdateFrame():
                stream.credit += frame.window_increment
            case frames.RstStreamFrame():
                stream.reset = frame.error_code
            case frames.SettingsFrame():
                self.settings |= frame.settings
            case frames.GoAwayFrame():
                self.goaways.append(frame)
            case frames.PingFrame():
                self.pongs += "ACK" in frame.flags


def _pieces(data: bytes) -> list[bytes]:
    return [data[at : at + FRAME_SIZE] for at in range(0, len(data) or 1, FRAME_SIZE)]

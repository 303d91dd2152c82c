"""What each workload asks of a proxy, and the requests that it sends."""

import functools
import pickle
from collections.abc import Iterator
from dataclasses import dataclass

from e2e.harness.credentials import TokenIssuer
from e2e.harness.tools import TOOLS
from e2e.harness.wire import head

HOST = "localhost"
MIB = 1 << 20
TOKEN_EXPIRY = 4_000_000_000

HEADERS = {"User-Agent": "bench/1.0", "Accept": "application/json", "Accept-Language": "en"}
BROWSER_HEADERS = {
    "User-Agent": "Mozilla/5.0 (X11; Linux x86_64) AppleWebKit/537.36 (KHTML, like Gecko) "
    "Chrome/140.0.0.0 Safari/537.36",
    "Accept": "text/html,application/xhtml+xml,application/xml;q=0.9,image/avif,*/*;q=0.8",
    "Accept-Encoding": "gzip, deflate, br, zstd",
    "Accept-Language": "en-GB,en;q=0.9,de;q=0.8",
    "Cache-Control": "max-age=0",
    "Cookie": "; ".join(f"cookie{number}={'v' * 90}" for number in range(20)),
    "Priority": "u=0, i",
    "Referer": "https://www.example.com/catalogue/items?page=2",
    "Sec-Ch-Ua": '"Chromium";v="140", "Not=A?Brand";v="24"',
    "Sec-Ch-Ua-Mobile": "?0",
    "Sec-Ch-Ua-Platform": '"Linux"',
    "Sec-Fetch-Dest": "document",
    "Sec-Fetch-Mode": "navigate",
    "Sec-Fetch-Site": "same-origin",
    "Sec-Fetch-User": "?1",
    "Upgrade-Insecure-Requests": "1",
}


@dataclass(frozen=True)
class Workload:
    name: str
    summary: str
    gateway: bool = False
    """Rewrite /v1/ to /v2/, check an RS256 token, and limit each user through Redis."""
    refused: bool = False
    users: int = 1
    hosts: int = 1
    paths: int = 1
    regex: bool = False
    tls: bool = False
    http2: bool = False
    grpc: bool = False
    websocket: bool = False
    keep_alive: bool = True
    browser: bool = False
    varied: bool = False
    """No two heads alike, in either direction, so that nothing remembered is of use."""
    body_size: int = 0
    reply_size: int = 1024
    latency: bool = False
    """Whether latency at a fixed rate is measured too."""

    @property
    def status(self) -> int:
        return 429 if self.refused else 101 if self.websocket else 200

    @property
    def is_nginx_only(self) -> bool:
        """The other peers have no set-up for it."""
        return self.regex or self.grpc or self.websocket

    @property
    def limit(self) -> tuple[int, int]:
        """Requests allowed to each user, and the window in seconds."""
        return (1, 3600) if self.refused else (1_000_000, 60)

    @property
    def host_names(self) -> list[str]:
        return [HOST, *(f"site{number}.example.com" for number in range(1, self.hosts))]

    @property
    def prefixes(self) -> list[str]:
        return ["/v1", *(f"/service{number}" for number in range(1, self.paths))]

    @property
    def patterns(self) -> list[str]:
        return [rf"{prefix}/items/(\d+)$" for prefix in self.prefixes]

    @property
    def method(self) -> str:
        return "POST" if self.body_size else "GET"

    def headers(self, token: str) -> dict[str, str]:
        headers = {**(BROWSER_HEADERS if self.browser else HEADERS)}
        headers["Authorization"] = f"Bearer {token}"
        if not self.keep_alive:
            headers["Connection"] = "close"
        if self.grpc:
            headers |= {"Content-Type": "application/grpc", "TE": "trailers"}
        if self.websocket:
            headers |= {"Connection": "Upgrade", "Upgrade": "websocket"}
        return headers

    def requests(self) -> Iterator[bytes]:
        """One request for each user, host and path. The load cycles through them."""
        length = [f"Content-Length: {self.body_size}"] if self.body_size else []
        item, trace = ("%d", ["X-Trace: %d"]) if self.varied else ("42", [])  # see load.lua
        for token in identities(self.users).tokens:
            headers = [f"{name}: {value}" for name, value in self.headers(token).items()]
            for host in self.host_names:
                for prefix in self.prefixes:
                    line = f"{self.method} {prefix}/items/{item}?x=1 HTTP/1.1"
                    lines = (line, f"Host: {host}", *headers, *trace, *length)
                    yield head(*lines) + b"x" * self.body_size


TARGET = "/v1/items/42?x=1"

WORKLOADS = {
    workload.name: workload
    for workload in (
        Workload("plain", "HTTP/1.1 GET, five headers, 1 KiB reply", latency=True),
        Workload(
            "gateway",
            "rewrite, RS256 token and a limit in Redis, 100 users",
            gateway=True,
            users=100,
            latency=True,
        ),
        Workload("new-tokens", "gateway, with 100,000 users in turn", gateway=True, users=100_000),
        Workload(
            "flood", "gateway, every request over its limit", gateway=True, users=100, refused=True
        ),
        Workload("varied", "plain, with no target or header block ever repeated", varied=True),
        Workload("varied-gateway", "gateway, and as varied", gateway=True, users=100, varied=True),
        Workload("https", "plain, over TLS 1.3", tls=True, latency=True),
        Workload("http2", "plain, over HTTP/2 and TLS 1.3", tls=True, http2=True, latency=True),
        Workload("hosts", "plain, spread over 10,000 Ingresses", hosts=10_000),
        Workload("paths", "plain, spread over 1,000 paths of one host", paths=1000),
        Workload("regex", "plain, spread over 100 regex paths of one host", paths=100, regex=True),
        Workload(
            "grpc",
            "unary calls of 1 KiB each way, over TLS",
            tls=True,
            http2=True,
            grpc=True,
            body_size=1024,
        ),
        Workload("websocket", "messages of 1 KiB, each echoed", websocket=True),
        Workload("connections", "plain, a new connection for each request", keep_alive=False),
        Workload(
            "handshakes", "https, a new connection for each request", tls=True, keep_alive=False
        ),
        Workload("browser", "plain, with a browser's headers and 2 KiB of cookies", browser=True),
        Workload("post", "plain, as a POST of 1 KiB", body_size=1024),
        Workload("upload", "plain, as a POST of 1 MiB", body_size=MIB),
        Workload("download", "plain, with a reply of 1 MiB", reply_size=MIB),
    )
}


@dataclass(frozen=True)
class Identities:
    public_pem: bytes
    tokens: list[str]


@functools.cache
def identities(users: int) -> Identities:
    """A token for each user. They are kept between runs, as signing 100,000 takes a minute."""
    kept = TOOLS / "bench" / f"identities-{users}.pickle"
    if not kept.exists():
        issuer = TokenIssuer()
        tokens = [issuer.token(f"user-{number}", exp=TOKEN_EXPIRY) for number in range(users)]
        kept.parent.mkdir(parents=True, exist_ok=True)
        kept.write_bytes(pickle.dumps((issuer.public_pem, tokens)))
    return Identities(*pickle.loads(kept.read_bytes()))

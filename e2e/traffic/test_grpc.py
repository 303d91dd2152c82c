"""grpcio on both sides of the proxy."""

import contextlib
import queue
import threading
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest

from e2e.harness import manifests
from e2e.harness.manifests import HOST
from e2e.harness.processes import free_port
from e2e.traffic.parts import app, relayed

Code = grpc.StatusCode
OPTIONS = [("grpc.enable_http_proxy", 0), ("grpc.max_receive_message_length", -1)]


class Server(contextlib.AbstractContextManager):
    host = "127.0.0.1"

    def __init__(self, certificate=None, options=()):
        self.port, self.calls = free_port(), 0
        self.was_cancelled = threading.Event()
        methods = {
            "One": grpc.unary_unary_rpc_method_handler(self._one),
            "Out": grpc.unary_stream_rpc_method_handler(lambda m, _: (b"%c" % c for c in m)),
            "In": grpc.stream_unary_rpc_method_handler(lambda m, _: b"".join(m)),
            "Both": grpc.stream_stream_rpc_method_handler(self._both),
        }
        handlers = [grpc.method_handlers_generic_handler("Test", methods)]
        self.server = grpc.server(ThreadPoolExecutor(8), handlers, options=[*OPTIONS, *options])
        address = f"{self.host}:{self.port}"
        if certificate:
            pair = (certificate.key_pem, certificate.pem)
            self.server.add_secure_port(address, grpc.ssl_server_credentials([pair]))
        else:
            self.server.add_insecure_port(address)
        self.server.start()

    def __exit__(self, *_):
        self.server.stop(0).wait()

    def _one(self, message, context):
        self.calls += 1
        context.set_trailing_metadata(
            [m for m in context.invocation_metadata() if m.key == "a-bin"]
        )
        if message == b"fail":
            context.abort(Code.ALREADY_EXISTS, "it is th\xe9re: ")
        return message

    def _both(self, messages, context):
        context.add_callback(self.was_cancelled.set)
        for message in messages:
            if message == b"stop":
                return
            yield message


@pytest.fixture
def server(own):
    return own(Server())


@pytest.fixture
def channel(gateway, own):
    options = [*OPTIONS, ("grpc.default_authority", HOST)]
    return own(grpc.insecure_channel(f"127.0.0.1:{gateway.http_port}", options))


def one(channel, message=b"hi", **options):
    return channel.unary_unary("/Test/One")(message, timeout=15, **options)


def conversation(channel):
    """A call that has had one answer, and the queue that feeds it."""
    outbox = queue.Queue()
    call = channel.stream_stream("/Test/Both")(iter(outbox.get, None), timeout=30)
    outbox.put(b"first")
    assert next(call) == b"first"
    return call, outbox


def failure(action):
    with pytest.raises(grpc.RpcError) as caught:
        action()
    return caught.value


def check_every_call_type(channel):
    assert one(channel, bytes(5_000_000)) == bytes(5_000_000)
    assert list(channel.unary_stream("/Test/Out")(b"abc", timeout=15)) == [b"a", b"b", b"c"]
    assert channel.stream_unary("/Test/In")(iter([b"a", b"b"] * 200), timeout=15) == b"ab" * 200
    call, outbox = conversation(channel)
    outbox.put(None)
    assert (list(call), call.code()) == ([], Code.OK)


@pytest.mark.parametrize("app_protocol", [None, "kubernetes.io/h2c"])
def test_every_call_type(gateway, server, channel, app_protocol):
    gateway.apply(app(server, app_protocol=app_protocol))
    check_every_call_type(channel)


def test_every_call_type_with_tls_on_both_sides(gateway, own, root_authority):
    server = own(Server(root_authority.issue("web.demo.svc")))
    gateway.apply(
        manifests.ingress(tls="tls"),
        manifests.tls_secret("tls", root_authority.issue(HOST)),
        manifests.service("web", server),
        manifests.secret("ca", {"ca.crt": root_authority.pem}),
        relayed(tls={"caSecretRef": {"name": "ca", "key": "ca.crt"}}),
    )
    trust = grpc.ssl_channel_credentials(root_authority.pem)
    options = [*OPTIONS, ("grpc.ssl_target_name_override", HOST)]
    check_every_call_type(
        own(grpc.secure_channel(f"127.0.0.1:{gateway.https_port}", trust, options))
    )


def test_a_status_and_its_trailers_arrive(gateway, server, channel):
    gateway.apply(app(server))
    error = failure(lambda: one(channel, b"fail", metadata=[("a-bin", b"\0\xff"), ("b", " ")]))
    assert (error.code(), error.details()) == (Code.ALREADY_EXISTS, "it is th\xe9re:")
    assert dict(error.trailing_metadata())["a-bin"] == b"\0\xff"


def test_calls_on_one_channel_are_balanced(gateway, own, channel):
    servers = [own(Server()), own(Server())]
    gateway.apply(app(*servers))
    calls = [channel.unary_unary("/Test/One").future(b"%d" % n, timeout=30) for n in range(300)]
    assert [call.result() for call in calls] == [b"%d" % n for n in range(300)]
    assert [server.calls for server in servers] == [150, 150]


def test_a_backend_that_keeps_renewing_its_connections_fails_no_call(gateway, own, channel):
    server = own(Server(options=[("grpc.max_connection_age_ms", 30)]))
    gateway.apply(app(server))
    for _ in range(500):
        assert one(channel) == b"hi"
    assert server.calls == 500


def test_either_side_can_end_a_stream_first(gateway, server, channel):
    gateway.apply(app(server))
    call, outbox = conversation(channel)
    call.cancel()
    outbox.put(None)
    assert server.was_cancelled.wait(15)
    for _ in range(140):  # more than a connection may have open
        call, outbox = conversation(channel)
        outbox.put(b"stop")
        assert (list(call), call.code()) == ([], Code.OK)
        outbox.put(None)


def test_a_backend_that_dies_in_a_call_is_unavailable(gateway, server, channel):
    gateway.apply(app(server))
    call, outbox = conversation(channel)
    server.server.stop(0)
    assert failure(lambda: next(call)).code() == Code.UNAVAILABLE
    outbox.put(None)


@pytest.mark.parametrize(
    ("policy", "code"),
    [
        (manifests.policy(access=[{"require": "false"}]), Code.PERMISSION_DENIED),
        (
            manifests.policy(access=[{"require": "false", "onDeny": {"status": 401}}]),
            Code.UNAUTHENTICATED,
        ),
        (
            manifests.policy(access=[{"require": "false", "onDeny": {"status": 429}}]),
            Code.RESOURCE_EXHAUSTED,
        ),
        (relayed(maxBodySize=1), Code.RESOURCE_EXHAUSTED),
        (manifests.policy(access=[{"misspelt": {}}]), Code.UNAVAILABLE),
    ],
)
def test_a_refusal_is_a_grpc_status(gateway, server, channel, policy, code):
    gateway.apply(app(server), policy)
    error = failure(lambda: one(channel))
    assert error.code() == code
    assert error.details()[:3].isdigit()
    assert server.calls == 0


def test_no_route_and_no_endpoint_are_grpc_statuses(gateway, channel):
    gateway.apply()
    assert failure(lambda: one(channel)).code() == Code.UNIMPLEMENTED
    gateway.apply(app())
    assert failure(lambda: one(channel)).code() == Code.UNAVAILABLE

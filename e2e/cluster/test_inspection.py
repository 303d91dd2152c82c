"""`explain`, `status` and `top` against an operator and its proxies, with the user's own rights."""

import socket
import threading
from contextlib import ExitStack, contextmanager, suppress
from types import SimpleNamespace

import pytest
from websockets.exceptions import ConnectionClosed
from websockets.sync.server import serve

from e2e.harness import credentials, manifests
from e2e.harness.backends import Echo
from e2e.harness.kube import Operator
from e2e.harness.processes import free_port, wait_until
from e2e.harness.redis import RedisServer
from e2e.harness.wire import Wire
from e2e.observability.tools import chart, phasegate, phasegate_json, traffic
from phasegate_core import inspection

LIMIT = {"name": "few", "when": "request.under('/few')", "rateLimit": {"requests": 2, "per": "1h"}}
OWN = "/api/v1/namespaces/phasegate"


@pytest.fixture(scope="module")
def fleet(shared_cluster, tmp_path_factory):
    cluster, folder = shared_cluster, tmp_path_factory.mktemp("fleet")
    cluster.clear()
    with ExitStack() as stack:
        own = stack.enter_context
        operator, redis = own(Operator(folder, cluster.kubeconfig())), own(RedisServer())
        proxies = [own(operator.proxy(folder / name, f"--redis={redis.url}")) for name in "ab"]
        late = manifests.ingress("late", namespace="rival")
        cluster.apply(
            manifests.policy(access=[LIMIT]),
            manifests.ingress(),
            manifests.service("web", own(Echo())),
        )
        for proxy in proxies:
            proxy.wait_ready()
            wait_until(lambda proxy=proxy: proxy.request().status == 200)
        cluster.apply(late)
        home = {"XDG_STATE_HOME": str(folder), "KUBERNETES_SERVICE_HOST": ""}
        yield SimpleNamespace(
            cluster=cluster,
            operator=operator,
            redis=redis,
            proxies=proxies,
            admin=home | {"KUBECONFIG": str(cluster.kubeconfig())},
            limited=home | {"KUBECONFIG": str(cluster.kubeconfig("limited"))},
        )


def test_explain_reads_the_shared_counter_and_names_the_rule_that_was_never_served(fleet):
    def explained():
        return phasegate_json("explain", f"{manifests.HOST}/few", env=fleet.admin)

    (problem, *_) = wait_until(lambda: explained()["problems"])
    assert problem["object"] == "Ingress rival/late"
    assert [explained()["status"] for _ in range(3)] == [200] * 3
    assert [proxy.request("/few").status for proxy in fleet.proxies] == [200, 200]
    assert explained()["refusedBy"] == "demo/app/access/few"


def test_top_sums_the_fleet(fleet):
    def sample():
        frame = phasegate_json("top", "--interval=0.3", env=fleet.admin)
        return frame["locations"] and frame["limitedKeys"] and frame

    with traffic(fleet.proxies, "/", "/few"):
        frame = wait_until(sample)
    assert (frame["proxies"], frame["silentProxies"]) == (2, {})
    assert [row["ingress"] for row in frame["locations"]] == ["demo/app"]
    assert [key["key"] for key in frame["limitedKeys"]] == ["127.0.0.1"]


def test_status_lists_proxies_shards_and_problems(fleet):
    def settled():
        report = phasegate_json("status", env=fleet.admin)
        versions = [proxy["version"] for proxy in report["proxies"].values()]
        return report["problems"] and versions == [report["version"]] * 2

    wait_until(settled)
    text = phasegate("status", env=fleet.admin).stdout
    assert f"127.0.0.1:{fleet.redis.nodes[0].port}  up" in text
    assert "Ingress rival/late: spec.rules[0].host: namespace demo holds" in text
    fleet.redis.stop()
    try:
        wait_until(lambda: "down for 2 of 2" in phasegate("status", env=fleet.admin).stdout)
    finally:
        fleet.redis.start()


def test_no_admin_port_answers_without_the_token(fleet):
    for process in (fleet.operator, fleet.proxies[0]):
        with Wire(socket.create_connection(("127.0.0.1", process.admin_port))) as wire:
            assert wire.request(inspection.PATH, "x", method="POST", body=b"{}").status == 401


@pytest.mark.parametrize(
    ("option", "cause"),
    [("-n=elsewhere", "no Phasegate was found"), ("--context=none", "cannot log in")],
)
def test_a_wrong_place_is_named(fleet, option, cause):
    result = phasegate("status", *option.split("="), env=fleet.admin)
    assert (result.exit_code, cause in result.stderr) == (1, True), result.stderr


@contextmanager
def kubelet(port, ports):
    """A kubelet's port forwarding: channel 0 carries data, and each first names its port."""

    def forward(tunnel):
        asked = int(tunnel.request.path.rpartition("port=")[2])
        for channel in (0, 1):
            tunnel.send(bytes([channel]) + asked.to_bytes(2, "little"))
        with socket.create_connection(("127.0.0.1", ports[asked])) as target:

            def pass_answers():
                with suppress(OSError, ConnectionClosed):
                    while data := target.recv(65536):
                        tunnel.send(b"\0" + data)

            threading.Thread(target=pass_answers, daemon=True).start()
            with suppress(ConnectionClosed):
                for frame in tunnel:
                    target.sendall(frame[1:])

    tls = credentials.authority().issue("127.0.0.1").server_context()
    with serve(forward, "127.0.0.1", port, ssl=tls, subprotocols=["v4.channel.k8s.io"]) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield


def test_the_charts_role_is_what_it_takes_to_reach_a_pod(fleet):
    cluster, port = fleet.cluster, free_port()
    status = {
        "addresses": [{"type": "InternalIP", "address": "127.0.0.1"}],
        "daemonEndpoints": {"kubeletEndpoint": {"Port": port}},
    }
    pod = {"nodeName": "node", "containers": [{"name": "proxy", "image": "none"}]}
    for path, body in (
        ("/api/v1/nodes", {"metadata": {"name": "node"}, "status": status}),
        (f"{OWN}/serviceaccounts", {"metadata": {"name": "default"}}),
        (f"{OWN}/pods", {"metadata": {"name": "proxy-a"}, "spec": pod}),
    ):
        assert cluster.request("POST", path, body).status == 201

    def status_of(name):
        return phasegate("status", "--pod", name, env=fleet.limited)

    assert 'User "limited" cannot list resource "leases"' in status_of("proxy-a").stderr
    cluster.apply(chart()["Role", "phasegate-inspector"])
    binding = "rolebinding", "on-call", "--namespace=phasegate"
    cluster.kubectl("create", *binding, "--role=phasegate-inspector", "--user=limited")
    try:
        with kubelet(port, {9090: fleet.proxies[0].admin_port}):
            wait_until(lambda: "cannot list" not in status_of("proxy-a").stderr)
            result = status_of("proxy-a")
            assert f":{fleet.proxies[0].http_port}  " in result.stdout, result.stderr
            assert "there is no such pod" in status_of("absent").stderr
    finally:
        cluster.kubectl("delete", *binding)

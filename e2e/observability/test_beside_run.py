"""`explain`, `status` and `top` against `phasegate run`."""

import json
import os
import pty
import signal
import socket
import subprocess

import pytest
from jwt.algorithms import RSAAlgorithm

from e2e.harness import manifests
from e2e.harness.backends import Echo
from e2e.harness.gateway import Gateway
from e2e.harness.processes import PHASEGATE, wait_until
from e2e.harness.wire import Wire
from e2e.observability.tools import phasegate, phasegate_json, traffic
from phasegate_core import inspection

URL = f"http://{manifests.HOST}"


def limit(name, key):
    return {
        "name": name,
        "when": f"request.under('/{name}')",
        "rateLimit": {"requests": 2, "per": "1h", "key": key},
    }


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    """The environment of a user with no cluster."""
    folder = str(tmp_path_factory.mktemp("home"))
    return {
        "HOME": folder,
        "XDG_STATE_HOME": folder,
        "KUBECONFIG": "",
        "KUBERNETES_SERVICE_HOST": "",
    }


@pytest.fixture(scope="module")
def gateway(home, tmp_path_factory, root_authority, issuer):
    keys = json.dumps({"keys": [RSAAlgorithm.to_jwk(issuer.key.public_key(), as_dict=True)]})
    limits = [
        limit("quota", "client.ip"),
        limit("address", "client.ip"),
        limit("keyed", "request.headers['x-key']"),
    ]
    with (
        Echo() as echo,
        Echo(answer=lambda wire, _: wire.respond(200, body=keys.encode())) as publisher,
        Gateway(
            tmp_path_factory.mktemp("run"),
            manifests.ingress(paths={"/": "web", "/dead": "none"}),
            manifests.service("web", echo),
            manifests.policy(access=limits),
            manifests.ingress("old", "old.test", tls="old"),
            manifests.tls_secret("old", root_authority.issue("old.test", days=3)),
            manifests.policy("broken", "old", access=[{"require": "nonsense("}]),
            manifests.ingress("keys", "keys.test"),
            manifests.policy(
                "keys",
                "keys",
                access=[
                    {
                        "name": "token",
                        "jwt": {
                            "jwksUrl": f"http://{publisher.address}/",
                            "issuer": "id",
                            "audiences": ["api"],
                        },
                    }
                ],
            ),
            manifests.scripts(fails="import absent_package\ndef access(ctx): pass"),
            manifests.ingress("script", "script.test"),
            manifests.policy("script", "script", access=[{"script": {"name": "fails"}}]),
            workers=2,
            env=home,
        ) as gateway,
    ):
        gateway.echo = echo
        yield gateway.wait_ready()


def test_explain_reads_the_real_counter_and_spends_nothing(gateway, home):
    def explained():
        return phasegate_json("explain", f"{URL}/quota", env=home)

    calls = len(gateway.echo.requests)
    assert [explained()["status"] for _ in range(4)] == [200] * 4
    assert len(gateway.echo.requests) == calls
    assert [gateway.request("/quota").status for _ in range(3)] == [200, 200, 429]
    said = explained()
    assert (said["status"], said["refusedBy"]) == (429, "demo/app/access/quota")
    assert (
        phasegate_json("explain", f"{URL}/quota", "--client=192.0.2.9", env=home)["status"] == 200
    )


def test_explain_judges_a_token_with_the_proxys_keys(gateway, home, issuer):
    def refusal(token):
        said = phasegate_json("explain", "keys.test", f"-HAuthorization: Bearer {token}", env=home)
        assert said["certain"]
        return said["refusedBy"]

    token = issuer.token(iss="id", aud="api")
    assert refusal(token) is None
    assert refusal(token[:-8] + "A" * 8) == "demo/keys/access/token"


def test_explain_says_why_a_location_is_closed(gateway, home):
    text = phasegate("explain", "https://old.test/", env=home).stdout
    assert "503 Service Unavailable: the location is closed" in text
    assert "GatewayPolicy demo/broken: spec.access[0].require" in text


def test_explain_knows_of_a_script_that_did_not_load(gateway, home):
    said = phasegate_json("explain", "script.test", env=home)
    assert (said["status"], said["certain"]) == (gateway.request("/", "script.test").status, True)
    assert said["status"] == 503


def test_status(gateway, home):
    (status,) = phasegate_json("status", env=home)["proxies"].values()
    assert (status["ready"], status["workers"], status["closedLocations"]) == (True, 2, 1)
    text = phasegate("status", f"--admin=127.0.0.1:{gateway.admin_port}", env=home).stdout
    for expected in ("ready", "Secret demo/old", "ends in 2d", "GatewayPolicy demo/broken"):
        assert expected in text
    assert "\x1b" not in text


def test_top(gateway, home):
    def sample():
        frame = phasegate_json("top", "--interval=0.3", env=home)
        steps = {key["step"].rpartition("/")[2] for key in frame["limitedKeys"]}
        return steps >= {"address", "keyed"} and len(frame["locations"]) == 2 and frame

    with traffic([gateway], "/", "/address", "/keyed", "/dead"):
        frame = wait_until(sample)
        text = phasegate("top", "--interval=0.1", env=home).stdout
    root, dead = sorted(frame["locations"], key=lambda row: row["path"])
    assert (root["host"], root["ingress"], dead["path"]) == (manifests.HOST, "demo/app", "/dead")
    assert dead["serverErrors"] == dead["requests"]
    assert 0 < root["p50Seconds"] <= root["p99Seconds"]
    assert frame["total"]["requests"] == root["requests"] + dead["requests"]
    keys = {key["step"].rpartition("/")[2]: key["key"] for key in frame["limitedKeys"]}
    assert keys["address"] == "127.0.0.1"
    assert "hunter" not in keys["keyed"] + text
    assert "REQ/S" in text


def test_top_redraws_on_a_terminal_and_restores_it(gateway, home):
    ours, theirs = pty.openpty()
    environment = os.environ | home | {"TERM": "xterm"}
    command = [*PHASEGATE, "top", "--interval=0.1"]
    screen = b""
    with (
        subprocess.Popen(command, stdout=theirs, env=environment) as top,
        open(ours, "rb", 0) as tty,
    ):
        os.close(theirs)
        try:
            while screen.count(b"REQ/S") < 2:
                screen += tty.read(65536)
        finally:
            top.send_signal(signal.SIGINT)
        while b"\x1b[?1049l" not in screen:
            screen += tty.read(65536)
    assert top.returncode == 0


@pytest.mark.parametrize("headers", [{}, {inspection.TOKEN_HEADER: "wrong"}])
def test_inspection_needs_the_token(gateway, headers):
    with Wire(socket.create_connection(("127.0.0.1", gateway.admin_port))) as wire:
        body = b'{"type": "Survey"}'
        response = wire.request(inspection.PATH, "x", method="POST", headers=headers, body=body)
    assert response.status == 401


def test_the_token_is_private_and_another_user_is_told_so(gateway, home, tmp_path):
    assert os.stat(inspection.local_token_file(home, gateway.admin_port)).st_mode & 0o077 == 0
    stranger = home | {"XDG_STATE_HOME": str(tmp_path)}
    result = phasegate("status", f"--admin=127.0.0.1:{gateway.admin_port}", env=stranger)
    assert (result.exit_code, "there is no token" in result.stderr) == (1, True)
    assert "no kubeconfig" in phasegate("status", env=stranger).stderr

"""Who may follow the feed, and what a mistake in the set-up looks like."""

import shutil
import socket
import subprocess

import pytest

from e2e.cluster.traffic import answers
from e2e.harness.gateway import Proxy
from e2e.harness.manifests import ingress, service
from e2e.harness.processes import PHASEGATE, free_port, wait_until
from e2e.harness.relay import Relay


def test_only_this_release_s_proxies_get_the_configuration(
    cluster, start_operator, start_proxy, own, tmp_path, echo, root_authority
):
    cluster.apply(ingress(), service("web", echo))
    operator, other = start_operator(), start_operator("--name=other")
    operator.wait_ready(), other.wait_ready()
    assert f"phasegate proxy --operator {operator.url}\n" in operator.process.output()
    assert {path.stat().st_mode & 0o077 for path in operator.credentials.glob("*")} == {0}

    home_made = shutil.copytree(operator.credentials, tmp_path / "home-made")
    root_authority.issue("proxy").save(home_made, "tls")
    mistakes = {
        "refuses the certificate": home_made,
        "not the operator that issued": other.credentials,
    }
    strangers = {
        message: own(
            Proxy(
                tmp_path / str(n), "proxy", f"--operator={operator.url}", f"--credentials={folder}"
            )
        )
        for n, (message, folder) in enumerate(mistakes.items())
    }
    for message, proxy in strangers.items():
        wait_until(lambda: message in proxy.process.output())  # noqa: B023
        assert proxy.process.output().count("No configuration") == 1
        assert proxy.admin("/readyz").status == 503
        proxy.process.kill()
    assert operator.metric("proxies") == 0
    assert "Traceback" not in operator.process.output()


def test_deleting_the_authority_replaces_every_certificate(
    cluster, start_operator, start_proxy, own, echo
):
    def redis_secret():
        return cluster.get("Secret", "phasegate-redis", "phasegate")["data"]

    operator = start_operator()
    feed = own(Relay(operator.port))
    proxy = start_proxy(operator, via=feed.port).wait_ready()
    redis, certificate = redis_secret(), (operator.credentials / "tls.crt").read_bytes()

    cluster.delete("Secret", "phasegate-authority", "phasegate")
    wait_until(lambda: (operator.credentials / "tls.crt").read_bytes() != certificate)
    feed.cut()
    feed.mend()
    cluster.apply(ingress(), service("web", echo))
    answers(proxy, 200)
    assert redis_secret() == redis


@pytest.mark.parametrize(
    ("kubeconfig", "cause"),
    [("absent", "cannot log in to Kubernetes with"), ("good", "Address already in use")],
)
def test_an_unusable_set_up_is_one_line(cluster, tmp_path, own, kubeconfig, cause):
    port = free_port()
    own(socket.create_server(("127.0.0.1", port)))
    path = cluster.kubeconfig() if kubeconfig == "good" else tmp_path / kubeconfig
    result = subprocess.run(
        [*PHASEGATE, "operator", f"--feed=127.0.0.1:{port}"],
        env={"KUBECONFIG": str(path)},
        capture_output=True,
        text=True,
    )
    (line,) = result.stderr.splitlines()
    assert result.returncode == 1
    assert cause in line

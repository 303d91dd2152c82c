"""The feed and Redis refuse a pod of another namespace, even where no NetworkPolicy is enforced."""

import pytest

from e2e.pods.harness.cluster import addresses, names
from e2e.pods.harness.release import OPERATORS, PROXIES, REDIS
from e2e.pods.harness.traffic import SCRIPTS

FEED_REQUEST = "GET / HTTP/1.1\r\nHost: operator\r\n\r\n"


def knock(namespace, pod, *arguments):
    script = (SCRIPTS / "knock.py").read_text()
    return namespace.exec(pod, "python", "-", *arguments, stdin=script)


@pytest.fixture(scope="module")
def strangers(traffic, shop, root_authority):
    """The identities that an outsider can have: none, or a certificate of its own making."""
    certificate = root_authority.issue("phasegate-proxy")
    for name, pem in {"tls.crt": certificate.pem, "tls.key": certificate.key_pem}.items():
        shop.exec("client", "sh", "-c", f"cat >/tmp/{name}", stdin=pem.decode())
    return ["anonymous", "/tmp"]


def test_the_feed_answers_only_proxies(release, shop, strangers):
    proxy = names(release.namespace.pods(PROXIES))[0]
    for operator in addresses(release.namespace.pods(OPERATORS)):
        feed = (operator, 9443, FEED_REQUEST)
        answer = knock(release.namespace, proxy, *feed, "/etc/phasegate/credentials")
        assert answer.startswith("HTTP/1.1")
        assert [knock(shop, "client", *feed, stranger) for stranger in strangers] == ["", ""]


def test_redis_wants_its_password(release, shop, strangers):
    redis = release.namespace.pods(REDIS)[:1]
    proxy = names(release.namespace.pods(PROXIES))[0]
    ping = (*addresses(redis), 6379, "PING\r\n")
    refusal = "-NOAUTH Authentication required."

    assert release.redis(*names(redis), "ping") == "PONG"
    assert knock(release.namespace, proxy, *ping) == refusal
    # Silence, where the NetworkPolicy is enforced.
    assert knock(shop, "client", *ping) in (refusal, "")


def test_redis_nodes_talk_only_to_holders_of_their_certificate(release, shop, strangers):
    redis = release.namespace.pods(REDIS)[:1]
    ping = (*addresses(redis), 6380, "PING\r\n")

    # The bus has no password. It shares its TLS settings with the replication port.
    assert release.redis(*names(redis), "config", "get", "tls-cluster") == "tls-cluster\nyes"
    assert [knock(shop, "client", *ping, stranger) for stranger in strangers] == ["", ""]

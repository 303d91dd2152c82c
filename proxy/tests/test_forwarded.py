import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from memory_proxy import app

from e2e.harness.manifests import policy
from phasegate_proxy.destinations import is_open_to_tenants
from phasegate_proxy.settings import allowed_cpus
from phasegate_proxy.wire.proxy_protocol import read_header

FORGED = [
    *("X-Forwarded-For: 6.6.6.6", "X_Forwarded_For: 6.6.6.6", "x-real-ip: 6.6.6.6"),
    *("Forwarded: for=6.6.6.6", "X-Forwarded-User: 6.6.6.6", "X-Forwarded-Proto: 6.6.6.6"),
]


@pytest.mark.parametrize("forged", FORGED)
def test_a_strangers_forwarded_headers_are_dropped(start, forged):
    sent = start(app(), trusted=["10.0.0.0/8"]).fetch("/", forged).sent
    assert not [pair for pair in sent.headers if "6.6.6.6" in pair[1]]
    assert sent.header("x-forwarded-for") == sent.header("x-real-ip") == "198.51.100.7"


@pytest.mark.parametrize(
    ("chain", "client"),
    [
        ("203.0.113.5", "203.0.113.5"),
        ("6.6.6.6, 203.0.113.5, 10.1.1.1", "203.0.113.5"),
        ("203.0.113.5:4711", "203.0.113.5"),
        ("[2001:DB8::0:1]:4711", "2001:db8::1"),
        ("::ffff:203.0.113.5", "203.0.113.5"),
        ("6.6.6.6, nonsense, 10.1.1.1", "10.1.1.1"),
        ("", "10.0.0.1"),
    ],
)
def test_the_client_is_the_last_hop_that_is_not_trusted(start, chain, client):
    proxy = start(app(), trusted=["10.0.0.0/8"])
    headers = [f"X-Forwarded-For: {chain}", "X-Forwarded-Proto: https", "X-Real-IP: 6.6.6.6"]
    sent = proxy.fetch("/", *headers, client=proxy.connect("::ffff:10.0.0.1")).sent
    assert sent.header("x-real-ip") == proxy.logged[0].client_ip == client
    assert sent.header("x-forwarded-for").endswith("10.0.0.1")
    assert (sent.header("x-forwarded-proto"), sent.header("x-forwarded-port")) == ("https", "443")


def test_a_policy_that_sets_forwarded_headers_does_not_change_who_the_client_is(start):
    names = dict.fromkeys(("X-Forwarded-For", "X-Forwarded-Proto", "X-Forwarded-Host"), "x")
    skipped = policy(rewrite=[{"when": "false", "headers": {"set": names}}])
    proxy = start(app(skipped), trusted=["10.0.0.0/8"])
    headers = ["X-Forwarded-For: 203.0.113.5", "X-Forwarded-Proto: https", "X-Forwarded-Host: evil"]
    sent = proxy.fetch("/", *headers, client=proxy.connect("10.0.0.1")).sent
    assert (proxy.logged[0].client_ip, proxy.logged[0].scheme) == ("203.0.113.5", "https")
    assert sent.header("x-forwarded-host") == "app.example.com"


def test_a_request_id_is_kept_only_if_it_is_fit_to_log(proxy):
    assert proxy.fetch("/", "X-Request-ID: abc-1").sent.header("x-request-id") == "abc-1"
    assert len(proxy.fetch("/", "X-Request-ID: a b\xff").sent.header("x-request-id")) == 32
    assert len({proxy.fetch().sent.header("x-request-id") for _ in range(600)}) == 600


V2 = b"\r\n\r\n\0\r\nQUIT\n"
HEADERS = [
    (b"PROXY TCP4 203.0.113.5 10.0.0.1 4711 443\r\n", "203.0.113.5"),
    (b"PROXY TCP6 2001:DB8::1 ::1 4711 443\r\n", "2001:db8::1"),
    (b"PROXY UNKNOWN\r\n", None),
    (V2 + b"\x21\x11\x00\x0f" + bytes([203, 0, 113, 5]) + bytes(8) + b"\x04\0\0", "203.0.113.5"),
    (V2 + b"\x21\x21\x00\x24" + bytes(15) + b"\x01" + bytes(20), "::1"),
    (V2 + b"\x20\x00\x00\x00", None),
]


@pytest.mark.parametrize(("header", "client"), HEADERS)
def test_a_proxy_header_is_read_only_when_whole(header, client):
    assert {read_header(header[:size]) for size in range(len(header))} == {None}
    assert read_header(header + b"GET / HTTP/1.1\r\n") == (len(header), client)


@settings(max_examples=300, derandomize=True, deadline=None)
@given(st.sampled_from(HEADERS), st.integers(0, 40), st.binary(min_size=1, max_size=3))
def test_a_damaged_proxy_header_is_refused_or_read_within_its_bytes(example, position, damage):
    data = example[0][:position] + damage + example[0][position + 1 :]
    try:
        result = read_header(data)
    except ValueError:
        return
    assert result is None or 0 < result[0] <= len(data)


@pytest.mark.parametrize(
    "address",
    [
        *("127.0.0.1", "127.9.9.9", "0.0.0.0", "169.254.1.1", "::1", "::", "fe80::1%eth0"),
        *("::ffff:127.0.0.1", "64:ff9b::7f00:1", "10.96.0.7", "::ffff:10.96.0.7"),
    ],
)
def test_tenants_may_not_name_the_proxys_own_surroundings(address):
    assert not is_open_to_tenants(address, {"10.96.0.7"})


@pytest.mark.parametrize("address", ["10.96.0.8", "192.0.2.1", "2001:db8::1", "fd12::1"])
def test_tenants_may_name_other_addresses(address):
    assert is_open_to_tenants(address, {"10.96.0.7"})


def test_workers_follow_the_cpu_limit(tmp_path, monkeypatch):
    monkeypatch.setattr("os.sched_getaffinity", lambda _: range(64), raising=False)
    for quota, workers in (("max 100000", 8), ("150000 100000", 2), ("2000000 100000", 20)):
        (tmp_path / "cpu.max").write_text(quota)
        assert allowed_cpus(tmp_path) == workers


@pytest.mark.parametrize(("peer", "status"), [("10.0.0.1", 200), ("192.168.0.1", 403)])
def test_an_expression_can_tell_that_a_forwarder_is_not_trusted(start, peer, status):
    guard = policy(access=[{"require": "!client.behindUntrustedProxy"}])
    proxy = start(app(guard), trusted=["10.0.0.0/8"])
    assert proxy.fetch("/", f"X-Forwarded-For: {peer}", client=proxy.connect(peer)).status == status
    assert proxy.fetch("/", client=proxy.connect(peer)).status == 200

import random
from bisect import bisect_right
from ipaddress import IPv4Address, IPv6Address, ip_network

import pytest
from guarded_proxy import config_map, guarded, problems
from memory_proxy import app

from e2e.harness.manifests import platform_policy
from phasegate_core.networks import pack, read_network, unpack


@pytest.mark.parametrize(
    ("settings", "admitted", "refused"),
    [
        (
            {"allow": ["10.0.0.0/8", "2001:db8::/32", "192.0.2.7"], "deny": ["10.1.2.3/16"]},
            ["10.0.0.0", "10.255.255.255", "::ffff:10.2.0.1", "2001:db8::1", "192.0.2.7"],
            ["9.255.255.255", "11.0.0.0", "10.1.0.0", "::a00:1", "2001:db9::", "192.0.2.8"],
        ),
        ({"deny": ["192.0.2.0/24"]}, ["192.0.3.0", "::1"], ["192.0.2.255"]),
        ({"allow": ["::/0"]}, ["::1", "ffff:" * 7 + "ffff"], ["192.0.2.1"]),
        ({"allow": ["0.0.0.0/0"]}, ["0.0.0.0", "255.255.255.255"], ["2001:db8::1"]),
        ({"deny": ["::ffff:192.0.2.0/120"]}, ["192.0.3.1"], ["192.0.2.1"]),
    ],
)
def test_lists(guard, settings, admitted, refused):
    proxy = guard(guarded({"ip": settings}))
    statuses = {address: proxy.ask(address=address).status for address in admitted + refused}
    assert statuses == dict.fromkeys(admitted, 200) | dict.fromkeys(refused, 403)


def test_only_a_trusted_proxy_can_name_the_client(guard):
    proxy = guard(guarded({"ip": {"allow": ["10.0.0.0/8"]}}), trusted=["192.0.2.1"])
    claim = "X-Forwarded-For: 10.0.0.1"
    assert [proxy.ask("/", claim, address=a).status for a in ("192.0.2.1", "192.0.2.2")] == [
        200,
        403,
    ]


def test_a_config_map_is_followed_and_an_empty_one_admits_nobody(guard):
    def office(text):
        step = {"ip": {"allowFrom": {"name": "office"}}}
        return guarded(step, objects=[config_map("office", networks=text)])

    proxy = guard(office("\ufeff# Berlin\r\n192.0.2.0/24, 198.51.100.7 # VPN\r\n\r\n"))
    assert proxy.ask().status == 200
    proxy.apply(office(""))
    assert proxy.ask().status == 403
    proxy.apply(broken := office("198.51.100.7\n10.0.0.0/33"))
    assert proxy.ask().status == 503
    assert "ConfigMap demo/office: networks, line 2: '10.0.0.0/33' is not" in problems(broken)[0]


def test_a_typo_in_the_platform_s_list_does_not_close_the_cluster(guard):
    def platform(text, **spec):
        access = [{"ip": {"denyFrom": {"name": "blocked"}}}]
        return app(
            platform_policy(access=access, **spec), config_map("blocked", "phasegate", a=text)
        )

    proxy = guard(platform("192.0.2.1"))
    for objects, statuses in (
        (platform("192.0.2.2.\n192.0.2.1"), [403, 200]),
        (platform("192.0.2.2.", priority=1), [403, 200]),
        (platform("192.0.2.2"), [200, 403]),
    ):
        proxy.apply(objects)
        assert [proxy.ask(address=f"192.0.2.{n}").status for n in (1, 2)] == statuses


def test_100_000_networks_in_several_config_maps(guard):
    networks = [f"{IPv4Address(0x0B000000 + 512 * number)}/24" for number in range(100_000)]
    maps = [config_map(f"bad-{half}", list="\n".join(networks[half::2])) for half in (0, 1)]
    step = {"ip": {"denyFrom": [{"name": "bad-0"}, {"name": "bad-1", "key": "list"}]}}
    proxy = guard(guarded(step, objects=maps))
    for number in (0, 1, 54_321, 99_999):
        inside = IPv4Address(0x0B000000 + 512 * number + 255)
        assert [proxy.ask(address=str(a)).status for a in (inside, inside + 1)] == [403, 200]


@pytest.mark.parametrize(
    ("kind", "bits", "base"), [(IPv4Address, 32, 0xFFFF << 32), (IPv6Address, 128, 0)]
)
def test_overlapping_networks_agree_with_the_standard_library(kind, bits, base):
    dice, start = random.Random(6), 2 ** (bits - 1)
    for _ in range(50):
        texts = [
            f"{kind(start + dice.randrange(256))}/{bits - dice.randrange(6)}" for _ in range(12)
        ]
        found, networks = (
            unpack(pack(map(read_network, texts))),
            [ip_network(t, False) for t in texts],
        )
        for number in range(start - 1, start + 257):
            expected = any(kind(number) in network for network in networks)
            assert bisect_right(found, (base + number).to_bytes(16)) % 2 == expected


@pytest.mark.parametrize(
    "text", ["10.0.0", "010.0.0.1", "256.0.0.0/8", "10.0.0.0/", "a.test", "::/129"]
)
def test_a_bad_network_is_named(text):
    assert (
        f"allow[0]: {text!r} is not an address" in problems(guarded({"ip": {"allow": [text]}}))[0]
    )


def test_an_empty_allow_list_is_not_taken_for_none():
    step = {"ip": {"allow": [], "deny": ["10.0.0.1"]}}
    assert "allow: is empty" in problems(guarded(step))[0]

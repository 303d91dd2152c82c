import pytest
from memory_proxy import HOST, app

from e2e.harness.manifests import policy
from e2e.harness.wire import head
from e2e.limits.workers import admitted, burst, headers, series, worker
from phasegate_core.spec.policy import AccessStep
from phasegate_core.spec.validation import Reading


@pytest.fixture
async def proxy():
    async with worker() as proxy:
        yield proxy


@pytest.mark.parametrize("key", ["client.ip", "request.host + ' ' + client.ip"])
@pytest.mark.parametrize(
    ("first", "second", "prefix", "shared"),
    [
        ("2001:db8::1", "2001:db8::ffff:0:0:2", 64, True),
        ("2001:db8::1", "2001:db8:0:1::1", 64, False),
        ("2001:db8::1", "2001:db8:0:1::1", 48, True),
        ("2001:db8::1", "2001:db8::2", 128, False),
        ("::ffff:192.0.2.1", "::ffff:192.0.2.2", 64, False),
        ("::ffff:192.0.2.1", "192.0.2.1", 64, True),
        ("64:ff9b::c000:201", "64:ff9b::c000:202", 64, False),
        ("fe80::1%eth0", "fe80::2%eth0", 64, True),
    ],
)
async def test_ipv6_clients_count_by_network(proxy, key, first, second, prefix, shared):
    send = proxy.limit(rateLimit={"requests": 1, "per": "1h", "key": key, "ipv6Prefix": prefix})
    await send(ip=first)
    request = await send(ip=second)
    assert request.status == (429 if shared else 0)
    assert request.client_ip == second


@pytest.mark.parametrize(
    ("cost", "remaining"),
    [
        (3, 7),
        ("3", 7),
        (2.1, 7),
        *((unusable, 9) for unusable in (-5, "-5", "nan", "lots", None, True, [3], -(10**400))),
        *((huge, None) for huge in (11, "inf", "9" * 5000, 10**400)),
    ],
    ids=lambda value: str(value)[:8],
)
async def test_no_cost_gives_a_client_more_than_its_allowance(proxy, cost, remaining):
    send = proxy.limit(rateLimit={"requests": 10, "per": "1h", "cost": "claims.cost"})
    request = await send(claims={"cost": cost})
    assert request.status == (429 if remaining is None else 0)
    assert headers(request).get("x-ratelimit-remaining") == (remaining and str(remaining))


async def test_an_allowance_with_no_value_and_no_default_refuses(proxy):
    assert (await proxy.limit(rateLimit={"requests": "claims.plan", "per": "1h"})()).status == 429


@pytest.mark.parametrize("allowances", [(2, 50), (50, 2)])
async def test_headers_describe_the_tightest_limit(proxy, allowances):
    first, second = (
        proxy.limit(str(n), rateLimit={"requests": n, "per": "1h"}) for n in allowances
    )
    request = await first(added_response_headers=b"\r\nVary: Origin")
    request.response_headers = b""
    assert headers(await second(request)) | {"x-ratelimit-reset": ""} == {
        "vary": "Origin",
        "x-ratelimit-limit": "2",
        "x-ratelimit-remaining": "1",
        "x-ratelimit-reset": "",
    }


def hourly(requests, **more):
    return {"rateLimit": {"requests": requests, "per": "1h", **more}}


def test_a_refusal_describes_only_the_limit_that_refused(start):
    gateway = start(app(policy(access=[hourly(9), hourly(1), hourly(5)])))
    for status in (200, 429):
        response = gateway.fetch()
        assert response.status == status
        assert response.all("x-ratelimit-limit") == ["1"]
        assert response.all("x-ratelimit-remaining") == ["0"]


@pytest.mark.parametrize(("ours", "expected"), [(True, ["5", "4"]), (False, ["70", "69"])])
def test_a_backends_own_headers_are_never_doubled(start, ours, expected):
    lines = ["x-ratelimit-limit: 70", "X-RATELIMIT-Remaining: 69", "X-RateLimit-Scope: search"]
    gateway = start(app(policy(access=[hourly(5, responseHeaders=ours)])))
    response = gateway.fetch(answer=head("HTTP/1.1 204 No Content", *lines))
    assert response.all("x-ratelimit-limit") + response.all("x-ratelimit-remaining") == expected
    assert response.all("x-ratelimit-scope") == ["search"]


def test_a_client_that_leaves_the_queue_or_a_slot_leaves_nothing_behind(start):
    steps = [{"concurrencyLimit": {"max": 1}}, {"throttle": {"rate": 1, "per": "1h", "burst": 9}}]
    gateway = start(app(policy(access=steps)))
    assert gateway.fetch().status == 200
    for _ in range(2):
        queued = gateway.connect().send(head("GET / HTTP/1.1", HOST))
        assert not queued.received
        assert gateway.fetch().status == 429
        queued.leave()
    assert [request.status for request in gateway.logged] == [200, 429, 499, 429, 499]


async def test_headers_can_be_left_out(proxy):
    send = proxy.limit(rateLimit={"requests": 1, "per": "1h", "responseHeaders": False})
    passed, refused = await series([send], 2)
    assert (set(headers(passed)), set(headers(refused))) == (set(), {"content-type", "retry-after"})


async def test_a_dry_run_throttle_delays_nothing(proxy):
    send = proxy.limit(throttle={"rate": 1, "per": "1d", "burst": 2, "dryRun": True})
    assert admitted(await burst([send], 5)) == 5
    assert proxy.metric("dry_run_refusals_total") == [2]


@pytest.mark.parametrize(
    ("step", "field"),
    [
        ({"rateLimit": {"requests": 1, "per": "999ms"}}, "rateLimit.per"),
        ({"rateLimit": {"requests": 1, "per": "31d"}}, "rateLimit.per"),
        ({"rateLimit": {"requests": -1, "per": "1s"}}, "rateLimit.requests"),
        ({"rateLimit": {"requests": 2**31, "per": "1s"}}, "rateLimit.requests"),
        ({"rateLimit": {"requests": "claim.plan", "per": "1s"}}, "rateLimit.requests"),
        ({"rateLimit": {"requests": 1, "per": "1s", "cost": 2}}, "rateLimit.cost"),
        ({"rateLimit": {"requests": 1, "per": "1s", "cost": "response.status"}}, "rateLimit.cost"),
        ({"rateLimit": {"requests": 1, "per": "1s", "countWhen": "401"}}, "rateLimit.countWhen"),
        ({"throttle": {"rate": 1, "cost": 2}}, "throttle.cost"),
        ({"throttle": {"rate": 1, "per": "30d", "burst": 13}}, "throttle.burst"),
        ({"concurrencyLimit": {"max": 1, "scope": "node"}}, "concurrencyLimit.scope"),
    ],
)
def test_mistakes_name_their_field(step, field):
    assert [path for path, _ in Reading(AccessStep, step).mistakes] == [field]

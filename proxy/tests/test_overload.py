import math
import time

import pytest

from phasegate_proxy.overload import Overload


def after(turns):
    """A worker that has been through these turns, each as (seconds, CPU seconds)."""
    overload, now, cpu_time = Overload(), 0.0, 0.0
    for seconds, cpu_seconds in [(0.05, 0), *turns]:
        now, cpu_time = now + seconds, cpu_time + cpu_seconds
        overload.observe(now, cpu_time)
    return overload


@pytest.mark.parametrize(
    "turns",
    [
        [(0.2, 0.2)] * 1000,
        [(9, 9), *[(0.05, 0.04)] * 10] * 10,
        [(5, 0.02)] * 100,
    ],
    ids=["saturated with a short queue", "large jobs", "starved of CPU"],
)
def test_what_is_not_overload(turns, caplog):
    assert after(turns).sheds_after == math.inf
    assert not caplog.records


def test_one_large_configuration_after_another_is_not_overload():
    overload = Overload()
    for second in range(10):
        overload.excuse(0.9)
        overload.observe(second, second)
        assert overload.sheds_after == math.inf


def test_shedding_lasts_until_a_second_passes_without_it(caplog):
    overload = after([(0.4, 0.4), (0.1, 0.05), (1.0, 1.0)])
    assert overload.sheds_after < math.inf
    for turn in range(100):
        now = 2 + turn / 8
        overload.refuse()
        overload.observe(now, now)
        assert now < overload.sheds_after <= now + 0.1
    overload.observe(now + 0.9, now)
    assert overload.sheds_after < math.inf
    overload.observe(now + 1.1, now)
    assert overload.sheds_after == math.inf
    assert len(caplog.records) == 1


def test_a_request_past_the_time_for_serving_never_reaches_the_backend(proxy):
    proxy.gateway.overload.sheds_after = time.monotonic() + 3600
    assert proxy.fetch().status == 200
    proxy.gateway.overload.sheds_after = 0
    response = proxy.fetch()
    assert (response.status, response.header("retry-after"), response.sent) == (503, "1", None)

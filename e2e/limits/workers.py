"""Limiters and limit steps in the test's own process, driven as the pipeline drives them."""

import asyncio
import inspect
import time
from contextlib import asynccontextmanager

from phasegate_core.paths import read_path
from phasegate_core.spec.policy import AccessStep
from phasegate_core.spec.validation import Reading
from phasegate_proxy import fields
from phasegate_proxy.limiter import Limiter, prepare
from phasegate_proxy.request import Request
from phasegate_proxy.steps import concurrency_limit, rate_limit, throttle
from phasegate_proxy.steps.context import Services, StepContext

BUILDERS = {
    "rateLimit": rate_limit.build,
    "throttle": throttle.build,
    "concurrencyLimit": concurrency_limit.build,
}
ROOT = read_path(b"/")


def new_request(ip="192.0.2.1", headers=b"", **attributes):
    return Request(
        b"GET", "app.test", ROOT, ROOT, b"", headers, headers, ip, "http", b"1", 0.0, **attributes
    )


def finish(request, status=200):
    request.status = request.status or status
    for finisher in request.finishers:
        finisher(request)


class Worker:
    def __init__(self, limiter):
        self.limiter = limiter

    def action(self, id, step):
        reading = Reading(AccessStep, step)
        assert not reading.mistakes
        context = StepContext(id, "access", False, {}, Services(self.limiter, time.time))
        return BUILDERS[reading.value.kind](reading.value.settings, context)

    def limit(self, id="limit", **step):
        """A function that sends a request through the step. Status 0 means that it was admitted."""
        action = self.action(id, step)

        async def send(request=None, **attributes):
            request = request or new_request(**attributes)
            reply = action(request)
            if inspect.isawaitable(reply):
                reply = await reply
            if reply:
                request.status = reply.status
                request.response_headers = reply.headers
            request.response_headers += request.added_response_headers
            return request

        return send

    def metric(self, name, *labels):
        """The values of the matching series."""
        return [
            sample.value
            for sample in self.limiter.samples()
            if sample.metric.name == f"phasegate_limiter_{name}"
            and sample.labels[: len(labels)] == labels
        ]


@asynccontextmanager
async def worker(url=None, clock=time.monotonic, workers=1, address=None):
    """The only running worker of a new proxy."""
    with prepare(url, workers, address) as settings:
        limiter = Limiter(settings, 0, clock)
        await limiter.start()
        try:
            yield Worker(limiter)
        finally:
            await limiter.close()


def headers(request):
    return fields.as_map(request.response_headers)


def admitted(requests):
    return sum(request.status == 0 for request in requests)


async def burst(senders, count, **attributes):
    """Requests that arrive all at once, at each sender in turn."""
    return await asyncio.gather(*(senders[n % len(senders)](**attributes) for n in range(count)))


async def series(senders, count, **attributes):
    """Requests that each wait for the one before."""
    return [await senders[n % len(senders)](**attributes) for n in range(count)]


async def eventually(check, what):
    deadline = time.monotonic() + 30
    while True:
        outcome = check()
        if await outcome if inspect.isawaitable(outcome) else outcome:
            return
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        await asyncio.sleep(0.02)

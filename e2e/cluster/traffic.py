"""What the cluster tests ask of a proxy."""

import contextlib
from concurrent.futures import ThreadPoolExecutor
from threading import Event

from e2e.harness.manifests import HOST


def answers(proxy, status, host=HOST, target="/", **options):
    """Wait until `proxy` gives `status`, and return that response."""

    def matching():
        response = proxy.request(target, host, **options)
        return response.status == status and response

    return proxy.process.wait_until(matching, f"{status} for {host}{target}", timeout=30)


@contextlib.contextmanager
def steadily(status, *proxies, host=HOST, target="/", **options):
    """Keep one connection to each proxy busy; every answer must have `status`."""
    done = Event()

    def ask(proxy):
        seen = set()
        with proxy.connect() as wire:
            while not seen or not done.wait(0.005):
                seen.add(wire.request(target, host, **options).status)
        return seen

    with ThreadPoolExecutor(len(proxies)) as threads:
        outcomes = [threads.submit(ask, proxy) for proxy in proxies]
        try:
            yield
        finally:
            done.set()
    assert [outcome.result() for outcome in outcomes] == [{status}] * len(proxies)

from contextlib import ExitStack
from types import SimpleNamespace

import pytest
from guarded_proxy import GuardedProxy
from memory_proxy import MemoryProxy, app

from phasegate_proxy import traffic_clock


@pytest.fixture
def start():
    """Starts a proxy in memory on the given objects."""
    with ExitStack() as stack:
        yield lambda *objects, **options: stack.enter_context(MemoryProxy(*objects, **options))


@pytest.fixture
def proxy(start):
    return start(app())


@pytest.fixture(scope="module")
def shared():
    """One proxy for all the examples of a module's property tests."""
    with MemoryProxy(app()) as proxy:
        yield proxy


@pytest.fixture
def own():
    """`own(resource)` enters a context manager, and leaves it when the test ends."""
    with ExitStack() as stack:
        yield stack.enter_context


@pytest.fixture
def guard(own):
    """Starts a `GuardedProxy` on the given objects."""
    return lambda *objects, **options: own(GuardedProxy(*objects, **options))


@pytest.fixture
def cpu(monkeypatch):
    """The worker has used as much CPU time as `cpu.seconds` says."""
    used = SimpleNamespace(seconds=0.0)
    monkeypatch.setattr(traffic_clock, "thread_time", lambda: used.seconds)
    monkeypatch.setattr(traffic_clock, "_left_out", 0.0)
    return used

from contextlib import ExitStack

import pytest
from memory_proxy import MemoryProxy, app


@pytest.fixture
def start():
    """Starts a proxy in memory on the given objects."""
    with ExitStack() as stack:
        yield lambda *objects, **options: stack.enter_context(MemoryProxy(*objects, **options))


@pytest.fixture
def proxy(start):
    return start(app())

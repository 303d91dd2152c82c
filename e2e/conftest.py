import contextlib
import itertools

import pytest

from e2e.harness import credentials
from e2e.harness.backends import Echo, Scripted
from e2e.harness.gateway import Gateway


@pytest.fixture
def own():
    """`own(resource)` enters a context manager, and leaves it when the test ends."""
    with contextlib.ExitStack() as stack:
        yield stack.enter_context


@pytest.fixture
def echo(own):
    return own(Echo())


@pytest.fixture
def backend(own):
    return own(Scripted())


@pytest.fixture
def run_gateway(own, tmp_path):
    """Starts a `Gateway` for this test alone, and waits until it is ready."""
    folders = (tmp_path / f"gateway-{number}" for number in itertools.count())

    def run(*objects, **options):
        return own(Gateway(next(folders), *objects, **options)).wait_ready()

    return run


@pytest.fixture(scope="session")
def root_authority():
    return credentials.authority()


@pytest.fixture(scope="session")
def issuer():
    return credentials.TokenIssuer()

import pytest

from e2e.harness.gateway import Gateway
from e2e.nginx.site import Site


@pytest.fixture(scope="package")
def plain_gateway(tmp_path_factory):
    with Gateway(tmp_path_factory.mktemp("plain")) as gateway:
        yield gateway.wait_ready()


@pytest.fixture(scope="package")
def compat_gateway(tmp_path_factory):
    with Gateway(tmp_path_factory.mktemp("compat"), arguments=["--nginx-compat"]) as gateway:
        yield gateway.wait_ready()


def _site(gateway, own, request):
    site = Site(gateway, own)
    yield site
    assert set(getattr(request.function, "shows", ())) <= site.tried


@pytest.fixture
def site(plain_gateway, own, request):
    yield from _site(plain_gateway, own, request)


@pytest.fixture
def compat(compat_gateway, own, request):
    """A site in compatibility mode."""
    yield from _site(compat_gateway, own, request)

import pytest

from e2e.harness.gateway import Gateway
from e2e.migration.emitting import EmittingGateway
from e2e.nginx.site import Site


@pytest.fixture(scope="package", params=[Gateway, EmittingGateway], ids=["annotations", "emitted"])
def gateway_type(request):
    """Every test runs again with its annotations replaced by `migrate --emit`'s policies."""
    return request.param


@pytest.fixture(scope="package")
def plain_gateway(gateway_type, tmp_path_factory):
    with gateway_type(tmp_path_factory.mktemp("plain")) as gateway:
        yield gateway.wait_ready()


@pytest.fixture(scope="package")
def compat_gateway(gateway_type, tmp_path_factory):
    with gateway_type(tmp_path_factory.mktemp("compat"), arguments=["--nginx-compat"]) as gateway:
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

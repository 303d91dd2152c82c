import pytest

from e2e.harness.gateway import Gateway
from e2e.traffic.names import NameServer


@pytest.fixture(scope="package")
def name_server():
    with NameServer() as server:
        yield server


@pytest.fixture(scope="package")
def shared_gateway(tmp_path_factory, name_server):
    arguments = ["--dns-server", name_server.address]
    with Gateway(tmp_path_factory.mktemp("traffic"), arguments=arguments) as gateway:
        yield gateway.wait_ready()


@pytest.fixture
def gateway(shared_gateway):
    """One gateway for all tests, which `apply` their own objects. None may make it raise."""
    before = len(shared_gateway.process.output())
    yield shared_gateway
    said = shared_gateway.process.output()[before:]
    assert "Traceback" not in said
    assert "starting another" not in said

import pytest

from e2e.harness.redis import RedisServer


@pytest.fixture(scope="module")
def server():
    with RedisServer() as server:
        yield server


@pytest.fixture(params=["memory", "redis"])
def server_or_none(request):
    return request.getfixturevalue("server") if request.param == "redis" else None

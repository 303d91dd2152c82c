import pytest

from phasegate_cli.options.values import service_addresses


def test_backend_options():
    options = ["web=127.0.0.1:1", "web=localhost:2", "shop/api=[::1]:3"]
    expected = {"web": (("127.0.0.1", 1), ("localhost", 2)), "shop/api": (("::1", 3),)}
    assert service_addresses(options) == expected
    for bad in ("web", "web=host", "web=http://host:1", "web=host:65536", "a/b/c=host:1"):
        with pytest.raises(ValueError, match="SERVICE=HOST:PORT"):
            service_addresses([bad])

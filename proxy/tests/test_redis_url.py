import pickle

import pytest

from phasegate_proxy.limiter import prepare
from phasegate_proxy.limiter.redis.url import parse_url


@pytest.mark.parametrize(
    ("url", "seed", "credentials", "database"),
    [
        ("redis://cache", "cache:6379", (b"default",), 0),
        ("redis://:p%40ss%FF@cache:7000/2\n", "cache:7000", (b"p@ss\xff",), 2),
        ("rediss://gate@[2001:db8::1]/", "[2001:db8::1]:6379", (b"gate", b"default"), 0),
        ("REDIS://gate:p@ss@cache", "cache:6379", (b"gate", b"p@ss"), 0),
    ],
)
def test_urls(url, seed, credentials, database):
    settings = parse_url(url, "default")
    assert str(settings.seed) == seed
    assert (settings.credentials, settings.database) == (credentials, database)


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        ("cache:6379", "redis"),
        ("http://:hunter2@cache", "redis"),
        ("redis://:hunter2@", "HOST"),
        ("redis://:hunter2@cache:0", "PORT"),
        ("redis://:hunter2@cache:99999", "PORT"),
        ("redis://:hunter2@a..b", "HOST"),
        ("redis://:hunter2@[::1", "HOST"),
        ("redis://:hunter2@a,b", "one server"),
        ("redis://user:hunter2/x@cache", "percent-encoded"),
        ("redis://user:1#hunter2@cache", "percent-encoded"),
        ("redis://user:1?hunter2@cache", "percent-encoded"),
        ("redis://cache?password=hunter2", "only options"),
        ("redis://:hunter2@cache?timeout=5", "duration"),
        ("redis://:hunter2@cache?ssl_ca_certs=ca.crt", "rediss://"),
        ("rediss://:hunter2@cache?ssl_keyfile=tls.key", "ssl_certfile"),
        ("rediss://:hunter2@cache?ssl_ca_certs=absent.crt", "ssl_ca_certs: No such file"),
        (f"rediss://:hunter2@cache?ssl_ca_certs={__file__}", "ssl_ca_certs: .*no certificate"),
    ],
)
def test_a_bad_url_is_explained_without_its_password(url, cause):
    with pytest.raises(ValueError, match=cause) as raised, prepare(url, 1):
        pass
    assert "hunter2" not in str(raised.value)


def test_settings_reach_workers_but_not_logs():
    with prepare("rediss://:hunter2@cache", 2) as settings:
        assert pickle.loads(pickle.dumps(settings)) == settings
        assert "hunter2" not in repr(settings)

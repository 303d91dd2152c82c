import pytest
from guarded_proxy import config_map, guarded

USER = "request.headers['x-user']"


def banned(text, **settings):
    step = {"key": USER, "configMapRef": {"name": "banned", "key": "users"}, **settings}
    return guarded({"denylist": step}, objects=[config_map("banned", users=text, other="alice")])


def test_the_list_follows_its_config_map(guard):
    proxy = guard(banned("\ufeffmallory\r\n# alice\r\n  eve  # since May\r\nbob#EXT#@a.test\r\n"))
    users = ["mallory", "eve", "bob#EXT#@a.test", "alice", "bob", "mallory2"]
    assert [proxy.ask("/", f"X-User: {user}").status for user in users] == [403] * 3 + [200] * 3
    proxy.apply(banned("alice"))
    assert [proxy.ask("/", f"X-User: {user}").status for user in ("eve", "alice")] == [200, 403]
    proxy.apply(banned("alice")[:-1])
    assert proxy.ask("/", "X-User: eve").status == 503


def test_a_missing_key_is_refused_unless_allowed(guard):
    assert b"lacks the value" in guard(banned("eve")).ask().body
    assert guard(banned("eve", ifMissing="allow")).ask().status == 200


@pytest.mark.parametrize(
    ("key", "status"),
    [
        ("41 + 1", 403),
        ("43", 200),
        ("['a', 'b']", 403),
        ("['a', 'c']", 200),
        ("[]", 200),
        ("null", 403),
    ],
)
def test_numbers_and_lists(guard, key, status):
    assert guard(guarded({"denylist": {"key": key, "values": ["42", "b"]}})).ask().status == status


def test_no_spelling_of_a_path_gets_past(guard):
    proxy = guard(guarded({"denylist": {"key": "request.path", "values": ["/a/b"]}}))
    assert {proxy.ask(path).status for path in ("/a/b", "/a/%62", "/a;x/b", "/a\\b")} == {403}

import base64
import json
import signal

import bcrypt
import pytest
from guarded_proxy import guarded, problems

from e2e.harness.manifests import secret
from phasegate_proxy.steps.basic_auth import MAX_WAITING_PER_CLIENT

PASSWORD = "pässword:1"
# Made by `openssl passwd` and crypt(3), which share no code with the checker.
HASHES = [
    "$apr1$40KU4RQd$S.qsE13ucN9hEKwo0dxAz.",
    "$1$afCX/Rmy$m2N2dOceVESWv7tHYQVwZ0",
    "$5$/aiUqZawD7Dynaa6$JVZCw0sw4eJ/aE43HyH0PamjDJE3oaMUzqxeJ2YVYh.",
    "$6$.Ae/7HivJxeJ5/u.$n7/POTH777yfs2n1U31fC6KR5WNWbqr/YuyF9xjW0Ou.SsvCt/UiUeOjZVpp0d85OBDckXiJAJLCdMcwBWhb91",
    "$2y$05$abcdefghijklmnopqrstuubu/A6pxK.QBYYBGHElREFLjR3eHYgkK",
    "$2a$04$abcdefghijklmnopqrstuu8wkw12QyDc.4XJF/zLPLx4K6vWRWzxS",
    "$5$rounds=1000$salt$HPiilwPGHX7651byS5Vz0OYnGBs5fAZ6PqUZhu/k0W7",
    "abRy4/6THFs9U",
    "{SHA}PcoIHxhUptvsl48mfbCyv35Tfsw=",
    "{SSHA}ZkVz6XvYXiJp6g+3mXhTJRPrtvJzYWx0",
]
BCRYPT = HASHES[4]


def basic(user="alice", password=PASSWORD):
    return f"Authorization: Basic {base64.b64encode(f'{user}:{password}'.encode()).decode()}"


def with_file(text=f"alice:{BCRYPT}", **settings):
    step = {"secretRef": {"name": "users", "key": "auth"}, **settings}
    return guarded({"basicAuth": step}, objects=[secret("users", {"auth": text.encode()})])


def with_map(**users):
    data = {name: value.encode() for name, value in users.items()}
    return guarded({"basicAuth": {"secretRef": {"name": "users"}}}, objects=[secret("users", data)])


def test_every_scheme_in_a_file_saved_on_windows(guard):
    lines = [f"ü{number}:{hashed}:a comment" for number, hashed in enumerate(HASHES)]
    proxy = guard(with_file("\ufeff# staff\r\n\r\n" + "\r\n".join(lines)))
    for number, hashed in enumerate(HASHES):
        sent = proxy.ask("/", basic(f"ü{number}")).sent
        assert json.loads(sent.header("x-claims").encode("latin-1")) == {"sub": f"ü{number}"}, (
            hashed
        )
        assert sent.header("authorization") is None
        assert proxy.ask("/", basic(f"ü{number}", "password:1")).status == 401, hashed


def test_a_map_gives_claims_and_is_followed(guard):
    long = bcrypt.hashpw(b"x" * 72, bcrypt.gensalt(4)).decode()
    alice = json.dumps({"hash": BCRYPT, "plan": "gold"})
    proxy = guard(with_map(alice=alice, bob="{PLAIN}a: b\n", carol=long))
    claims = json.loads(proxy.ask("/", basic()).sent.header("x-claims"))
    assert claims == {"sub": "alice", "plan": "gold"}
    assert proxy.ask("/", basic("bob", "a: b")).status == 200
    assert proxy.ask("/", basic("carol", "x" * 100)).status == 200
    proxy.apply(with_map(alice=long))
    assert [proxy.ask("/", who).status for who in (basic(), basic("bob", "a: b"))] == [401, 401]


def test_refusals_name_the_realm(guard):
    proxy = guard(with_file(realm='The "A" team\r\n', forward=True))
    for headers in (
        [],
        ["Authorization: Bearer x"],
        ["Authorization: Basic !"],
        ["Authorization: Basic YWxpY2U="],
        ["Authorization: Basic /zr/"],
        [basic("nobody")],
        [basic("nobody")],  # now the verdict is a remembered one
        [basic(password=PASSWORD + "\0")],
        [basic(password="x" * 5000)],
        [basic(), basic("nobody")],
    ):
        response = proxy.ask("/", *headers)
        assert response.status == 401
        assert response.header("www-authenticate") == r'Basic realm="The \"A\" team%0D%0A"'
    assert proxy.ask("/", basic()).sent.header("authorization")


def test_hashing_holds_up_only_those_who_need_it(guard):
    proxy = guard(with_file())
    assert proxy.ask("/", basic()).status == 200
    checker = proxy.services.passwords._process
    checker.send_signal(signal.SIGSTOP)
    try:
        same = [proxy.send("/", basic(password="typo"), address="192.0.2.9") for _ in range(50)]
        guesses = [proxy.send("/", basic(password=n)) for n in range(MAX_WAITING_PER_CLIENT)]
        assert proxy.ask("/", basic(password="one more")).status == 503
        proxy.apply(with_file(realm="edited"))
        assert proxy.ask("/", basic()).status == 200
        same.pop(0).leave()
        assert not any(client.received for client in same + guesses)
    finally:
        checker.kill()
    assert {proxy.finish(client).status for client in same + guesses} == {401}


@pytest.mark.parametrize(
    ("objects", "message"),
    [
        (with_file("alice:hush"), "the password of 'alice' is not a bcrypt, apr1, crypt or SHA"),
        (with_file(f"alice:{BCRYPT}\nhush"), "auth, line 2: is not USER:HASH"),
        (with_file(f"alice:{BCRYPT.replace('$05$', '$15$')}"), "bcrypt cost above 14"),
        (with_map(auth=f"alice:{BCRYPT}"), "looks like an htpasswd file; add `key: auth`"),
    ],
)
def test_a_mistake_is_named_without_the_password(objects, message):
    problem = "\n".join(problems(objects))
    assert message in problem
    assert "hush" not in problem

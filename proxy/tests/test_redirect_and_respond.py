import pytest
from guarded_proxy import guarded, problems
from memory_proxy import app

from e2e.harness.manifests import policy

NEXT = "{{ request.query.next }}"


@pytest.mark.parametrize(
    ("settings", "target", "location"),
    [
        ({"to": "https://b.test{{ request.path }}"}, "/a%20b%3F?c", "https://b.test/a%20b%3F"),
        (
            {"to": "https://b.test{{ request.target }}"},
            "/a%2Fb?c=%26",
            "https://b.test/a%2Fb?c=%26",
        ),
        ({"to": "/new{{ request.target }}?x=1"}, "/a?c", "/new/a?c&x=1"),
        ({"to": "/new#top", "keepQuery": True}, "/?c=%26", "/new?c=%26#top"),
        ({"to": "/new?a=1", "keepQuery": True}, "/?c", "/new?a=1&c"),
        ({"to": "/new", "keepQuery": True}, "/", "/new"),
        ({"to": "/in?rd={{ request.target }}"}, "/a?b&c=%26", "/in?rd=%2Fa%3Fb%26c%3D%2526"),
        ({"to": "/{{ request.query[?'a'].orValue('b/c') }}"}, "/", "/b/c"),
        ({"to": "/über uns"}, "/", "/%C3%BCber%20uns"),
        ({"to": "https://{{ request.query.next }}.b.test/"}, "/?next=eu", "https://eu.b.test/"),
        (
            {"to": "https://{{ request.query.next }}.b.test/"},
            "/?next=c.test/",
            "https://c.test%2F.b.test/",
        ),
        ({"to": f"/{NEXT}"}, "/?next=/c.test", "/c.test"),
        ({"to": f"/{NEXT}"}, "/?next=a%0D%0AX:+1", "/a%0D%0AX:%201"),
        ({"to": "{{ request.target }}"}, "/\\c.test", "/%5Cc.test"),
        ({"to": f"https://b.test{NEXT}"}, "/?next=.c.test", "https://b.test/.c.test"),
        ({"to": "//{{ request.host }}" + NEXT}, "/?next=@c.test", "//app.example.com/@c.test"),
    ],
)
def test_redirect(guard, settings, target, location):
    response = guard(app(policy(rewrite=[{"redirect": settings}]))).ask(target)
    assert (response.status, response.header("location")) == (302, location)


def test_a_redirect_among_access_steps_sees_what_they_found(guard):
    redirect = {"when": "vars.old", "redirect": {"to": NEXT, "status": 308}}
    proxy = guard(guarded({"set": {"old": "request.under('/old')"}}, redirect))
    assert [proxy.ask(t).status for t in ("/old?next=/a", "/old", "/")] == [308, 400, 200]


def test_respond_comes_after_the_guards(guard):
    respond = {"status": 418, "headers": {"X-Path": "{{ request.path }}"}, "body": "{{ tëa }}"}
    access = [{"require": "!request.under('/admin')"}]
    proxy = guard(app(policy(access=access, content={"respond": respond})))
    response = proxy.ask("/a%0Ab")
    assert (response.status, response.body.decode(), response.sent) == (418, "{{ tëa }}", None)
    assert response.header("x-path") == "/a%0Ab"
    assert response.header("content-type") == "text/plain; charset=utf-8"
    assert proxy.ask("/admin").status == 403


def test_respond_with_a_type_or_with_no_body(guard):
    typed = {"headers": {"content-type": "application/json"}, "body": "{}"}
    response = guard(app(policy(content={"respond": typed}))).ask()
    assert response.all("content-type") == ["application/json"]
    bodied = app(policy(content={"respond": {"status": 204, "body": "lost"}}))
    assert "a 204 response cannot have one" in problems(bodied)[0]

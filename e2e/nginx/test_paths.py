"""Rewrites, patterns, redirects and other names."""

import pytest

from e2e.harness import manifests
from e2e.nginx.site import shows

OPEN = {"path_type": "ImplementationSpecific"}


@shows("rewrite-target", "x-forwarded-prefix")
def test_a_rewrite_keeps_the_clients_escapes(site):
    annotations = {"rewrite-target": "/$2", "x-forwarded-prefix": "/mq"}
    site.serve(annotations, paths={"/mq(/|$)(.*)": "web"}, **OPEN)
    seen = site.seen("/mq/queues/%2F/a%20b%24c?x=%26")
    assert seen.target == "/queues/%2F/a%20b%24c?x=%26"
    assert seen.header("x-forwarded-prefix") == "/mq"
    assert site.seen("/MQ").target == "/"
    assert site.who("/mqx") == 404


@pytest.mark.parametrize(
    ("target", "expected"),
    [
        ("/", "/?q=1"),
        ("/new/$1$7", "/new/b?q=1"),
        ("/index.php?page=$1", "/index.php?page=b&q=1"),
        ("/only?", "/only"),
        ("/$namespace/$request_method/${1}", "/NAMESPACE/GET/b?q=1"),
    ],
)
def test_rewrite_targets(site, target, expected):
    site.serve({"rewrite-target": target}, paths={"/a/(.*)": "web"}, **OPEN)
    assert site.seen("/a/b?q=1").target == expected.replace("NAMESPACE", site.namespace)


def test_each_rule_is_rewritten_by_its_own_pattern(site):
    paths = {"/a/(.*)": "web", "/b/x/(.*)": "web", "/plain": "web"}
    site.serve({"rewrite-target": "/to/$1"}, paths=paths, **OPEN)
    targets = [site.seen(path).target for path in ("/a/b/x/1", "/b/x/a/2", "/plain/3")]
    assert targets == ["/to/b/x/1", "/to/a/2", "/to/"]


def test_a_url_as_rewrite_target_redirects(site):
    site.serve({"rewrite-target": "https://new.example/$1"}, paths={"/(.*)": "web"}, **OPEN)
    assert site.redirect("/a?b") == (302, "https://new.example/a?b")


@shows("use-regex")
def test_one_pattern_makes_patterns_of_the_whole_host(site):
    other = site.service("other", site.backend("other"))
    exact = site.ingress({}, {"/foo/bar/bar": "other", "/ex": "other"}, name="b", path_type="Exact")
    patterns = {"/foo/bar/[A-Z0-9]{3}": "web"}
    site.serve({"use-regex": "true"}, other, exact, paths=patterns, **OPEN)
    assert site.who("/foo/bar/bar") == "web"  # the longer pattern comes first
    assert site.who("/EXtra") == "other"
    assert site.who("/x/ex") == 404


def test_a_broken_pattern_stops_nothing_else(site):
    bad = site.ingress({"use-regex": "true"}, {"/(shop": "web"}, name="bad", **OPEN)
    site.serve({}, bad)
    assert [site.who("/"), site.who("/(shop")] == ["web", 503]


def test_a_broken_pattern_with_a_guard_closes_all_that_it_might_have_meant(site):
    guarded = {"use-regex": "true", "allowlist-source-range": "10.0.0.0/8"}
    site.serve({}, site.ingress(guarded, {"/admin/(a|b": "web"}, name="bad", **OPEN))
    assert [site.who("/"), site.who("/admin/a")] == ["web", 503]


def test_a_guests_pattern_stays_within_its_grant(site):
    guest = manifests.service("web", site.backend("guest"), namespace="guest")
    paths = {"/billing/(.*)": "web", "/billing/x|/secret": "web"}
    ingress = site.ingress({"use-regex": "true"}, paths, namespace="guest", **OPEN)
    share = {"host": site.host, "owner": site.namespace, "paths": {"/billing": "guest"}}
    platform = manifests.platform_policy(sharedHosts=[share])
    site.serve({}, guest, ingress, platform, paths={"/secret": "web"})
    assert [site.who(p) for p in ("/billing/a", "/secret", "/secrets")] == ["guest", "web", 404]


@shows("app-root")
def test_app_root_covers_the_host(site):
    site.serve({"app-root": "/app"}, site.ingress(name="root"), paths={"/app": "web"})
    assert site.redirect("/?a", host=f"{site.host}:81") == (302, f"http://{site.host}:81/app")
    assert site.who("/app") == site.who("/other") == "web"


@shows("server-alias")
def test_an_alias_has_all_of_the_host_and_loses_to_a_rule(site):
    other = site.service("other", site.backend("other"))
    ruled = site.ingress({}, {"/": "other"}, name="ruled", host="ruled.example.org")
    aliased = site.ingress({"server-alias": "alias.example.org, ruled.example.org"})
    site.apply(aliased, other, ruled)
    assert site.who("/admin", host="alias.example.org") == "web"
    assert site.who(host="ruled.example.org") == "other"
    admin = site.ingress({"allowlist-source-range": "10.0.0.0/8"}, {"/admin": "web"}, name="admin")
    site.apply(aliased, other, ruled, admin)
    assert site.who("/admin", host="alias.example.org") == 403


def test_an_alias_cannot_take_another_namespaces_host(site):
    theirs = site.ingress(host="theirs.example.org", namespace="first", paths={"/a": "web"})
    theirs["metadata"]["creationTimestamp"] = "2020-01-01T00:00:00Z"
    site.serve({"server-alias": "theirs.example.org"}, theirs)
    assert site.who(host="theirs.example.org") == 404


@shows("ssl-redirect", "force-ssl-redirect", "preserve-trailing-slash", "use-port-in-redirects")
def test_the_redirect_to_https(site):
    site.serve({"ssl-redirect": "true"}, tls="absent")
    assert site.redirect("/a/") == (308, f"https://{site.host}/a/")
    site.serve({"ssl-redirect": "false"}, tls="absent")
    assert site.who() == "web"
    site.serve({"ssl-redirect": "false", "force-ssl-redirect": "true"})
    assert site.redirect("/a?b") == (308, f"https://{site.host}/a?b")
    site.serve({"preserve-trailing-slash": "false"}, tls="absent")
    assert site.redirect("/a%20b/") == (308, f"https://{site.host}/a%20b")
    site.serve({"use-port-in-redirects": "true"}, tls="absent")
    assert site.redirect("/a?b", host=f"{site.host}:80") == (308, f"https://{site.host}:443/a?b")


@shows("permanent-redirect", "permanent-redirect-code")
@pytest.mark.parametrize(("code", "status"), [("308", 308), ("200", 301)])
def test_permanent_redirect_comes_before_guards_and_https(site, code, status):
    annotations = {
        "permanent-redirect": "https://new.example$request_uri",
        "permanent-redirect-code": code,
        "allowlist-source-range": "10.0.0.0/8",
    }
    site.serve(annotations, tls="absent")
    assert site.redirect("/a%2Fb?c=%26") == (status, "https://new.example/a%2Fb?c=%26")


@shows("temporal-redirect", "temporal-redirect-code")
def test_temporal_redirect_wins(site):
    both = {"temporal-redirect": "https://a.example$uri", "permanent-redirect": "https://b.example"}
    site.serve(both)
    assert site.redirect("/x%0D%0Ay") == (302, "https://a.example/x%0D%0Ay")
    site.serve(both | {"temporal-redirect-code": "307"})
    assert site.redirect()[0] == 307


@shows("from-to-www-redirect")
def test_the_www_twin(site):
    annotations, www = {"from-to-www-redirect": "true"}, f"www.{site.host}"
    site.serve(annotations)
    assert site.redirect("/a/", host=www) == (308, f"http://{site.host}/a")
    assert site.get_tls("/?a", host=www).header("location") == f"https://{site.host}/?a"
    site.serve(annotations, host=www)
    assert site.redirect("/a") == (308, f"http://{www}/a")
    site.serve(annotations, site.ingress({}, {"/own": "web"}, name="twin", host=www))
    assert [site.who("/own", host=www), site.who(host=www)] == ["web", 404]


@shows("relative-redirects")
def test_a_rule_with_a_final_slash_redirects_to_it(compat):
    paths = {"/a/": "web", "/b/": "web"}
    own_rule = compat.ingress({}, {"/b": "web"}, name="b", path_type="Exact")
    compat.serve({}, own_rule, paths=paths)
    assert compat.redirect("/a?x") == (301, f"http://{compat.host}/a/?x")
    assert compat.who("/a/") == compat.who("/b") == "web"
    compat.serve({"relative-redirects": "true"}, paths=paths)
    assert compat.redirect("/a") == (301, "/a/")


def test_a_neighbours_pattern_does_not_move_a_literal_path_from_under_its_guard(site):
    guarded = site.ingress({"allowlist-source-range": "10.0.0.0/8"}, {"/c+d": "web"}, name="b")
    site.serve({"use-regex": "true"}, guarded)
    assert [site.who("/c+d/x"), site.who("/ccd")] == [403, "web"]


def test_a_rewrite_target_takes_a_named_group(site):
    site.serve({"rewrite-target": "/v2/$rest"}, paths={"/api/(?<rest>.*)": "web"})
    assert site.seen("/api/a/b").target == "/v2/a/b"

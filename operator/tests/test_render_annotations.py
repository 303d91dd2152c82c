"""Annotations in the renderer: what is reported, and that history and junk change nothing else."""

import cProfile
import pstats
import random

import pytest
from render_cluster import ROOT, Cluster, dated, ingress_class, key_of

from e2e.harness import manifests as m
from e2e.nginx.site import annotated, config_map
from phasegate_operator.render import NginxSettings, Renderer, Settings
from phasegate_operator.render.ingress import read_ingress
from phasegate_operator.render.nginx.row import field_of
from phasegate_operator.render.nginx.table import ROWS
from phasegate_operator.render.nginx.translate import translate

COMPAT = NginxSettings(compat=True)
BASIC = {"auth-type": "basic", "auth-secret": "users"}
USERS = m.secret("users", {"auth": b"ann:{PLAIN}secret"})


def ingress(annotations, *arguments, **options):
    return m.ingress(*arguments, annotations=annotated(annotations), **options)


def controller(keys):
    return config_map("ingress-nginx-controller", keys, "ingress-nginx")


def verdicts(annotations):
    manifest = ingress(annotations)
    found = translate(read_ingress(key_of(manifest), manifest), Settings(), {}, {}).findings
    return {each.name: "closes" if each.closes else each.verdict for each in found}


@pytest.mark.parametrize(
    ("name", "value", "verdict"),
    [
        ("proxy-body-size", "8m", "works"),
        ("proxy-body-size", "", "works"),
        ("proxy-buffer-size", "16k", "works"),
        ("enable-modsecurity", "false", "works"),
        ("rewrite-target", "/new", "works"),
        ("rewrite-target", "/$1", "differs"),
        ("session-cookie-hash", "sha1", "differs"),
        ("proxy-read-timeout", "60s", "attention"),
        ("cors-allow-origin", "https://a.example", "attention"),
        ("upstream-vhost", "$nonsense", "attention"),
        ("http2-push-preload", "true", "attention"),
        ("no-such-thing", "1", "attention"),
        ("limit-rpss", "1", "closes"),
        ("whitelist-source-range", "office", "closes"),
    ],
)
def test_findings(name, value, verdict):
    assert verdicts({name: value}) == {name: verdict}


def test_only_the_cause_is_blamed():
    given = {"auth-tls-secret": "other/ca", "auth-tls-verify-client": "on"}
    assert verdicts(given) == {"auth-tls-secret": "closes", "auth-tls-verify-client": "works"}


def test_a_missing_secret_is_reported_on_its_annotation_until_it_arrives():
    manifest = ingress(BASIC)
    cluster = Cluster(manifest, *m.service("web"))
    problems = {(p.reason, p.field) for p in cluster.statuses[key_of(manifest)].problems}
    assert problems == {("RefNotFound", field_of("auth-secret")), ("Closed", "")}
    cluster.apply(USERS)
    assert not cluster.location.closed
    assert set(cluster.statuses) == {key_of(manifest)}
    assert not cluster.reasons(manifest)
    cluster.delete(manifest)
    assert not cluster.snapshot.policies
    assert not cluster.wanted


def test_annotations_do_not_end_the_wait_for_a_policy_and_run_before_it():
    cluster = Cluster()
    cluster.apply(ingress({"limit-rps": "1"}))
    assert cluster.host is None
    cluster.apply(m.policy("a", priority=-100, access=[{"require": "true"}]))
    assert cluster.location.policies == ("demo/app:nginx", "demo/a")


def test_a_review_judges_the_new_annotations_and_not_the_old():
    cluster = Cluster(ingress(BASIC), *m.service("web"))

    def problems(annotations):
        manifest = ingress(annotations)
        key = key_of(manifest)
        found = cluster.renderer.review(key, manifest, {}).statuses[key].problems
        return {p.field for p in found if p.severity == "error" or p.reason == "Closed"}

    assert problems({"limit-rps": "1"}) == set()
    assert problems({"limit-rps": "x"}) == {field_of("limit-rps"), ""}


@pytest.mark.parametrize(
    ("asked", "classes", "served"),
    [
        ("nginx", [], True),
        ("nginx", [ingress_class("nginx", "k8s.io/ingress-nginx")], True),
        (None, [ingress_class("nginx", "k8s.io/ingress-nginx", default=True)], True),
        ("phasegate", [], True),
        ("nginx", [ingress_class("nginx", "nginx.org/ingress-controller")], False),
        ("internal", [ingress_class("internal", "k8s.io/ingress-nginx")], False),
    ],
)
def test_classes_in_compatibility_mode(asked, classes, served):
    manifest = m.ingress()
    manifest["spec"]["ingressClassName"] = asked
    assert bool(Cluster(manifest, *classes, nginx=COMPAT).host) is served
    assert bool(Cluster(manifest, *classes).host) is (asked == "phasegate")


@pytest.mark.parametrize("scope", ["pod", "cluster"])
def test_the_scope_of_limits(scope):
    cluster = Cluster(ingress({"limit-rps": "1"}), nginx=NginxSettings(limit_scope=scope))
    (step,) = cluster.snapshot.policies["demo/app:nginx"].steps
    assert step.spec["throttle"].get("scope", "cluster") == scope


@pytest.mark.parametrize("keys", [{"whitelist-source-range": "office"}, {"server-snippet": "x;"}])
def test_a_guard_of_the_config_map_that_was_never_good_closes(keys):
    cluster = Cluster(m.ingress(), controller(keys), nginx=COMPAT)
    assert cluster.location.closed
    assert cluster.reasons(controller(keys)) == {"Invalid"}


def test_the_config_maps_last_good_values_outlive_it_and_a_restart():
    keys = controller({"whitelist-source-range": "10.0.0.0/8", "keep-alive": "10"})
    cluster = Cluster(m.ingress(), keys, nginx=COMPAT)
    assert cluster.reasons(keys) == {"Unsupported"}
    before = cluster.snapshot.whole()
    cluster.delete(keys)
    assert cluster.restarted().snapshot.whole() == cluster.snapshot.whole() == before
    assert cluster.reasons(keys) == {"LastGoodRevision"}


FEATURES = [
    BASIC,
    {"use-regex": "true"},
    {"rewrite-target": "/$1"},
    {"canary": "true", "canary-weight": "10"},
    {"server-alias": "a.example,c.example"},
    {"from-to-www-redirect": "true"},
    {"app-root": "/app"},
    {"auth-tls-secret": "ca"},
    {"custom-headers": "headers"},
    {"default-backend": "spare"},
    {"limit-rps": "broken"},
    {"affinity": "cookie", "service-upstream": "true"},
]


def random_manifest(rng):
    namespace = rng.choice(["one", "one", "two"])
    if rng.random() < 0.7:
        annotations = {
            k: v for each in rng.sample(FEATURES, rng.randint(0, 2)) for k, v in each.items()
        }
        host = rng.choice(["a.example", "b.example", "www.a.example"])
        paths = dict.fromkeys(rng.sample(["/", "/a/", "/(b"], 2), rng.choice(["web", "spare"]))
        made = ingress(annotations, rng.choice("pqr"), host, paths, namespace=namespace)
        return dated(made, rng.randint(1, 3))
    return rng.choice(
        [
            m.secret("users", {"auth": b"ann:{PLAIN}secret"}, namespace),
            m.secret("ca", {"ca.crt": rng.choice([ROOT.pem, b"junk"])}, namespace),
            config_map("headers", {"X-A": rng.choice("12")}, namespace),
            m.service(rng.choice(["web", "spare"]), namespace=namespace)[0],
            controller({"proxy-body-size": rng.choice(["1k", "x"]), "hsts": "false"}),
            controller({"denylist-source-range": rng.choice(["10.0.0.1", "x"])}),
        ]
    )


@pytest.mark.parametrize("seed", range(8))
def test_any_history_ends_as_a_cold_render_does(seed):
    rng = random.Random(seed)
    cluster = Cluster(nginx=NginxSettings(compat=seed % 2 == 0))
    for _ in range(40):
        manifests = [random_manifest(rng) for _ in range(rng.randint(1, 3))]
        cluster.change({key_of(each): rng.choice([each, each, each, None]) for each in manifests})
        cluster.wait()
        cold = cluster.restarted()
        assert cold.snapshot.whole() == cluster.snapshot.whole()
        assert cold.statuses == cluster.statuses
        assert (cold.wanted, cold.saved) == (cluster.wanted, cluster.saved)


VALUES = ["true", "0", "9" * 10, "é", "a\nb", "$status", "${", "{{ x }}", "/'\"\\(", "http://a/$1"]
VALUES += [",", "a b", "Content-Length", "/../#", "http://$http_a/", "500 1m", "x" * 5000]
ENABLERS = {
    "affinity": "cookie",
    "enable-cors": "true",
    "auth-url": "http://auth.example/",
    "auth-signin": "http://auth.example/",
    "auth-cache-key": "$http_cookie",
    "auth-tls-secret": "ca",
    "backend-protocol": "HTTPS",
    "proxy-ssl-secret": "ca",
    "mirror-target": "http://mirror.example/",
    "proxy-redirect-from": "/a",
    "proxy-redirect-to": "/b",
    "default-backend": "web",
    "limit-rps": "1",
    "limit-rate": "1",
    "rewrite-target": "/a",
}


@pytest.mark.parametrize("value", VALUES, ids=lambda value: value[:20])
def test_a_bad_value_closes_only_where_a_guard_is_at_stake_and_says_where(value):
    cluster = Cluster(m.ingress(), m.secret("ca", {"ca.crt": ROOT.pem}), *m.service("web"))
    wrong = []
    for name, row in ROWS.items():
        manifest = ingress(ENABLERS | {name: value})
        cluster.apply(manifest)
        problems = cluster.statuses[key_of(manifest)].problems
        is_named = any(p.field.startswith(field_of(name.partition("-")[0])) for p in problems)
        is_closed = any(location.closed for location in cluster.host.locations)
        may_close = row.guard or name in ("custom-headers", "proxy-ssl-secret")
        if is_closed and not (may_close and is_named):
            wrong.append(name)
    assert not wrong


@pytest.mark.parametrize("hosts", ["one", "many"])
def test_work_grows_no_faster_than_the_number_of_ingresses(hosts):
    def calls(count):
        annotations = BASIC | {"rewrite-target": "/$1", "auth-tls-secret": "ca", "app-root": "/a"}
        objects = [USERS, m.secret("ca", {"ca.crt": ROOT.pem})]
        for n in range(count):
            host = m.HOST if hosts == "one" else f"{n}.example"
            objects.append(ingress(annotations, f"app-{n}", host, {f"/{count}/{n}/(.*)": "web"}))
        with cProfile.Profile() as profile:
            Renderer(Settings(nginx=COMPAT)).render({key_of(o): o for o in objects}, 0)
        return pstats.Stats(profile).total_calls

    calls(1)
    assert calls(200) < 10.2 * calls(20)


@pytest.mark.parametrize(
    ("annotations", "reasons"),
    [
        ({"ingress.kubernetes.io/whitelist-source-range": "10.0.0.0/8"}, {"Unsupported", "Closed"}),
        ({"ngnix.ingress.kubernetes.io/auth-url": "http://judge"}, {"Unsupported", "Closed"}),
        ({"ingress.kubernetes.io/rewrite-target": "/"}, {"Unsupported"}),
        (
            {"ingress.kubernetes.io/ssl-redirect": "true"} | annotated({"ssl-redirect": "true"}),
            set(),
        ),
        ({"alb.ingress.kubernetes.io/auth-type": "oidc"}, set()),
    ],
)
def test_an_annotation_under_nearly_the_right_prefix_is_not_lost(annotations, reasons):
    manifest = m.ingress(annotations=annotations)
    cluster = Cluster(manifest, *m.service("web"))
    assert set(cluster.reasons(manifest)) == reasons


@pytest.mark.parametrize(
    ("snippet", "closes"),
    [
        ("allow 10.0.0.0/8; deny all;", True),
        ("map $http_upgrade $up { default upgrade; '' close; ~^a\\.b$ 1; }", False),
        ("server { listen 18080; location /status { stub_status on; deny all; } }", False),
    ],
)
def test_an_http_snippet_closes_only_if_every_server_would_inherit_a_guard(snippet, closes):
    keys = controller({"http-snippet": snippet})
    cluster = Cluster(m.ingress(), keys, nginx=COMPAT)
    assert bool(cluster.location.closed) == closes
    assert "Unsupported" in cluster.reasons(keys)


@pytest.mark.parametrize(
    ("name", "value", "beside"),
    [
        ("proxy-body-size", "999999999999g", {}),
        ("upstream-hash-by", "$http_x" * 140, {}),
        ("auth-cache-key", "$http_x" * 140, {"auth-url": "http://auth.example/"}),
        ("auth-cache-duration", "200 1234567890", {"auth-url": "http://a/", "auth-cache-key": "k"}),
        ("canary-by-header-pattern", "(", {"canary": "true", "canary-by-header": "X-Try"}),
    ],
    ids=lambda each: each[:24] if isinstance(each, str) else "",
)
def test_a_value_that_guards_nothing_is_left_out_if_a_policy_could_not_hold_it(name, value, beside):
    manifest = ingress(beside | {name: value})
    rendered = Renderer(Settings()).render({key_of(manifest): manifest}, 0)
    problems = rendered.statuses[key_of(manifest)].problems
    assert [each.severity for each in problems if each.field == field_of(name)] == ["warning"]
    assert "error" not in {each.severity for each in problems}

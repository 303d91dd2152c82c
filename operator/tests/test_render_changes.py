"""The renderer over time: waits, memory, renewals, and that the order of changes never matters."""

import copy
import random
from types import SimpleNamespace

import msgspec
import pytest
from render_cluster import ROOT, Cluster, dated, ingress_class, key_of

from e2e.harness import credentials
from e2e.harness import manifests as m
from phasegate_core.snapshot import ANY_HOST
from phasegate_operator.render import Memory, Renderer, Settings
from phasegate_operator.render.policies import MAX_SAVED_RANGES

GUARD = [{"require": "true"}]


def test_a_new_ingress_waits_for_the_rest_of_the_apply():
    cluster = Cluster()
    assert cluster.apply(m.ingress()).retry_at == 1
    cluster.wait(0.9)
    assert cluster.host is None
    assert cluster.wait(0.1).retry_at is None
    assert cluster.location.backend == f"{m.NAMESPACE}/web:80"


def test_a_policy_ends_the_wait_but_a_platform_policy_does_not():
    cluster = Cluster()
    cluster.apply(m.ingress(), m.platform_policy(access=GUARD))
    assert cluster.host is None
    cluster.apply(m.policy(access=GUARD))
    assert len(cluster.location.policies) == 2


def test_files_never_wait():
    renderer = Renderer(Settings())
    renderer.render({}, 0)
    rendered = renderer.render({key_of(m.ingress()): m.ingress()}, 0)
    assert rendered.update.hosts[m.HOST].locations and rendered.retry_at is None


def test_a_deleted_policy_outlasts_the_ingress_deleted_with_it():
    policy = m.policy(access=GUARD)
    cluster = Cluster(m.ingress(), policy)
    assert cluster.delete(policy).update.is_empty()
    assert key_of(policy) not in cluster.statuses
    cluster.wait()
    assert cluster.location.policies == () and not cluster.snapshot.policies


def test_deleting_a_policy_with_its_secret_closes_nothing():
    key = m.secret("keys", {"key": b"k" * 32})
    policy = m.policy(access=[{"jwt": {"secretRef": {"name": "keys", "key": "key"}}}])
    cluster = Cluster(m.ingress(), policy, key)
    assert cluster.delete(key, policy).update.is_empty()
    cluster.wait()
    assert not cluster.location.closed and not cluster.wanted


def test_a_policy_that_is_replaced_never_lapses():
    policy = m.policy(access=GUARD)
    cluster = Cluster(m.ingress(), policy)
    changes = cluster.delete(policy), cluster.wait(0.5), cluster.apply(policy), cluster.wait(5)
    assert all(rendered.update.is_empty() for rendered in changes)


def test_a_host_stays_with_its_first_claimant_across_a_restart():
    older = dated(m.ingress(host="old.example.com", namespace="other"), 1)
    first = dated(m.ingress(), 2)
    cluster = Cluster(older, first)
    cluster.apply(dated(m.ingress(namespace="other"), 1))
    assert cluster.host.owner == cluster.restarted().host.owner == m.NAMESPACE
    assert "HostTaken" in cluster.reasons(older)
    cluster.delete(first)
    assert cluster.host.owner == "other" and "HostTaken" not in cluster.reasons(older)


def test_a_waiting_ingress_already_holds_its_host():
    cluster = Cluster()
    cluster.apply(dated(m.ingress(), 2))
    cluster.apply(dated(m.ingress(namespace="a"), 2), m.policy(namespace="a", access=GUARD))
    cluster.wait()
    assert cluster.host.owner == m.NAMESPACE


@pytest.mark.parametrize(
    "edit",
    [
        {"acess": GUARD},
        {"access": [{"require": "1 +"}]},
        {"access": [{"jwt": {"secretRef": {"name": "absent", "key": "key"}}}]},
        {"access": GUARD, "targetRefs": [{"kind": "Ingres"}]},
    ],
)
def test_a_broken_platform_edit_keeps_the_last_good_revision(edit):
    cluster = Cluster(m.ingress(), m.platform_policy(access=GUARD))
    good = cluster.snapshot.whole()
    broken = m.platform_policy()
    broken["spec"] |= edit
    assert cluster.apply(broken).update.is_empty()
    assert cluster.restarted().snapshot.whole() == good
    assert "LastGoodRevision" in cluster.reasons(broken)
    assert not cluster.statuses[key_of(broken)].applied
    cluster.delete(broken)
    cluster.wait()
    assert not cluster.saved.last_good and not cluster.location.policies


def networks(text, name="networks", namespace="phasegate"):
    metadata = {"name": name, "namespace": namespace}
    return {"kind": "ConfigMap", "metadata": metadata, "data": {"list": text}}


@pytest.mark.parametrize("field", ["allowFrom", "denyFrom"])
def test_a_typo_in_a_platform_list_keeps_the_last_good_one_across_restarts(field):
    policy = m.platform_policy(access=[{"ip": {field: {"name": "networks"}}}])
    cluster = Cluster(m.ingress(), policy, networks("192.0.2.0/24"))
    cluster.apply(networks("198.51.100.0/24"))
    good = cluster.snapshot.whole()
    assert cluster.apply(networks("198.51.100.0/244")).update.is_empty()
    assert cluster.restarted().restarted().snapshot.whole() == good

    fetched_late = Cluster(m.ingress(), policy, memory=cluster.saved)
    assert fetched_late.location.closed
    fetched_late.apply(networks("198.51.100.0/244"))
    assert fetched_late.snapshot.whole() == good
    assert fetched_late.reasons(policy) == {"InvalidRef", "LastGoodRevision"}

    cluster.delete(policy)
    cluster.wait()
    assert cluster.saved.last_lists == {}


def test_a_typo_in_a_tenants_list_closes_its_locations():
    policy = m.policy(access=[{"ip": {"allowFrom": {"name": "networks"}}}])
    namespace = policy["metadata"]["namespace"]
    cluster = Cluster(m.ingress(), policy, networks("192.0.2.0/24", namespace=namespace))
    assert not cluster.location.closed and cluster.saved.last_lists == {}
    cluster.apply(networks("192.0.2.0/244", namespace=namespace))
    assert cluster.location.closed


def test_a_list_too_long_to_save_is_kept_until_a_restart():
    ip = {"allowFrom": {"name": "networks"}, "denyFrom": {"name": "long"}}
    text = " ".join(f"10.{n >> 8}.{n & 255}.1" for n in range(MAX_SAVED_RANGES))
    lists = networks("192.0.2.0/24"), networks(text, "long")
    cluster = Cluster(m.ingress(), m.platform_policy(access=[{"ip": ip}]), *lists)
    assert [list(each) for each in cluster.saved.last_lists.values()] == [["networks:networks:*"]]
    assert cluster.apply(networks("typo", "long")).update.is_empty()
    assert cluster.restarted().location.closed


def test_deleting_a_platform_policys_key_revokes_it():
    key = m.secret("keys", {"key": b"k" * 32}, "phasegate")
    access = [{"jwt": {"secretRef": {"name": "keys", "key": "key"}}}]
    cluster = Cluster(m.ingress(), m.platform_policy(access=access), key)
    assert not cluster.location.closed
    assert b"kkkk" not in msgspec.json.encode(cluster.saved)
    cluster.delete(key)
    assert cluster.location.closed


def test_a_change_sends_only_its_own_entry():
    endpoint = SimpleNamespace(host="192.0.2.1", port=80)
    cluster = Cluster(m.ingress(), m.ingress("b", "b.example.com"), m.policy(access=GUARD))
    for manifests, table in (
        (m.service("web", endpoint), "backends"),
        ([m.policy(access=[{"require": "false"}])], "policies"),
        ([m.ingress(paths={"/x": "web"})], "hosts"),
    ):
        update = cluster.apply(*manifests).update
        assert len(getattr(update, table)) == 1
        assert msgspec.structs.replace(update, **{table: {}}).is_empty()
        again = cluster.apply(*manifests)
        assert again.update.is_empty() and not again.statuses


def test_step_ids_survive_reordering_and_new_allowances():
    def ids(*steps):
        (policy,) = Cluster(m.policy(access=list(steps))).snapshot.policies.values()
        return [step.id for step in policy.steps]

    def limit(requests, per="1m", key="client.ip", **rest):
        return {"rateLimit": {"requests": requests, "per": per, "key": key}, **rest}

    steps = [limit(1), limit(2), limit(1, "1h"), limit(1, key="claims.sub"), limit(1, when="true")]
    assert len(set(ids(*steps))) == len(steps)
    assert ids(*steps) == ids(*reversed(steps))[::-1]
    assert ids(limit(1)) == ids(*GUARD, limit(50, "60s"))[1:]
    assert ids(limit(1, name="a")) == ids(limit(2, "1h", "claims.sub", name="a"))


def test_split_and_mirror_services_join_the_backend_table():
    proxy = {
        "split": [{"service": {"name": "canary", "port": "80"}, "weight": 5}],
        "mirror": {"service": {"name": "absent", "port": 80}},
    }
    policy = m.policy(content={"proxy": proxy})
    cluster = Cluster(m.ingress(), policy, m.external_service("canary", "canary.example.com"))
    ((key, backend),) = cluster.snapshot.backends.items()
    assert key == f"{m.NAMESPACE}/canary:80" and backend.restricted
    assert cluster.reasons(policy) == {"RefNotFound"} and not cluster.location.closed


@pytest.mark.parametrize(
    ("asked", "annotated", "classes", "served"),
    [
        ("phasegate", None, [], True),
        ("phasegate", None, [ingress_class(controller="example.com/other")], False),
        ("edge", None, [], False),
        ("edge", None, [ingress_class("edge")], True),
        (None, None, [ingress_class()], False),
        (None, None, [ingress_class(default=True)], True),
        (None, None, [ingress_class("other", "example.com/other", default=True)], False),
        (None, "phasegate", [], True),
        (None, "nginx", [ingress_class(default=True)], False),
        ("phasegate", "nginx", [], False),
    ],
)
def test_classes(asked, annotated, classes, served):
    ingress = m.ingress(annotations=annotated and {"kubernetes.io/ingress.class": annotated})
    ingress["spec"]["ingressClassName"] = asked
    cluster = Cluster(ingress)
    cluster.apply(*classes)
    assert (cluster.host is not None) == (key_of(ingress) in cluster.statuses) == served


def test_only_the_platforms_catch_all_reaches_tenants_hosts():
    for namespace, owner in (("phasegate", ""), ("other", "other")):
        cluster = Cluster(m.ingress(host=None, namespace=namespace))
        assert cluster.snapshot.hosts[ANY_HOST].owner == owner


def test_a_certificate_arrives_and_is_renewed():
    cluster = Cluster(m.ingress(tls="tls"))
    assert cluster.host.certificate is None and cluster.location.https_redirect
    for _ in range(2):
        leaf = ROOT.issue(m.HOST)
        update = cluster.apply(m.tls_secret("tls", leaf)).update
        assert cluster.snapshot.certificates[cluster.host.certificate].chain == leaf.pem
    assert not update.hosts
    cluster.apply(m.ingress())
    assert not cluster.snapshot.certificates and not cluster.wanted
    assert cluster.renderer.keys("Secret") == []


@pytest.mark.parametrize("order", [(0, 1, 2), (1, 0, 2), (2, 1, 0), (0, 2, 1)])
def test_a_chain_is_put_in_order(order):
    middle = credentials.authority("Middle", ROOT)
    chain = [middle.issue(m.HOST), middle, ROOT]
    cluster = Cluster(m.ingress(tls="tls"), m.tls_secret("tls", *(chain[i] for i in order)))
    (certificate,) = cluster.snapshot.certificates.values()
    assert certificate.chain == b"".join(each.pem for each in chain)


def test_a_key_that_matches_no_certificate_is_reported():
    data = {"tls.crt": ROOT.issue(m.HOST).pem, "tls.key": ROOT.issue(m.HOST).key_pem}
    cluster = Cluster(m.ingress(tls="tls"), m.secret("tls", data))
    unresolved = map(str, cluster.statuses[key_of(m.ingress())].unresolved)
    assert any("matches the key" in text for text in unresolved)
    assert cluster.host.certificate is None and not cluster.location.closed


def test_the_default_certificate():
    secret = m.tls_secret("default", ROOT.issue("example.com"), namespace="phasegate")
    cluster = Cluster(default_certificate="phasegate/default")
    assert cluster.reasons(secret) == {"RefNotFound"}
    cluster.apply(secret)
    assert cluster.snapshot.hosts[ANY_HOST].certificate in cluster.snapshot.certificates
    assert not cluster.statuses


def test_a_review_gives_the_verdict_and_changes_nothing():
    cluster = Cluster(m.ingress())

    def review(manifest, *fetched):
        key = key_of(manifest)
        rendered = cluster.renderer.review(key, manifest, {key_of(f): f for f in fetched})
        problems = rendered.statuses[key].problems
        return {p.reason for p in problems if p.severity == "error"}, list(rendered.wanted)

    key = m.secret("keys", {"key": b"short"})
    jwt = m.policy(access=[{"jwt": {"secretRef": {"name": "keys", "key": "key"}}}])
    assert review(jwt) == (set(), [key_of(key)])
    assert review(jwt, key) == ({"InvalidRef"}, [])
    assert review(m.policy(acess=GUARD)) == ({"Invalid"}, [])
    regex = {"nginx.ingress.kubernetes.io/use-regex": "true"}
    unclosed = m.ingress(paths={"/(": "web"}, path_type="ImplementationSpecific", annotations=regex)
    assert review(unclosed) == ({"Invalid"}, [])
    assert review(m.ingress(namespace="other")) == ({"HostTaken"}, [])
    assert review(m.ingress(host="new.example.com", namespace="other")) == (set(), [])
    # The next object of the same apply may add the path, or take it from the first Ingress.
    astray = m.policy(targetRefs=[{"name": "app", "path": "/new"}], access=GUARD)
    assert review(astray) == review(m.ingress("second", paths={"/": "api"})) == (set(), [])
    assert cluster.wait().update.is_empty()
    assert cluster.renderer.memory() == Memory(claims={m.HOST: m.NAMESPACE})


LEAF = ROOT.issue("a.example.com")
HOSTS = ["a.example.com", "b.example.com", "*.example.com", None]
PATHS = ["/", "/x", "/x/y", "/.well-known/acme-challenge/t"]
CLIENT_CHECK = {"clientCertificate": {"caSecretRef": {"name": "tls", "key": "tls.crt"}}}
SPECS = [
    {"access": GUARD},
    {"acess": GUARD},
    {"access": [{"require": "claims.admin"}]},
    {"access": [{"externalAuth": {"url": "http://auth.example.com/"}}]},
    {"priority": 1, "content": {"respond": {}}},
    {"content": {"proxy": {"mirror": {"service": {"name": "api", "port": 80}}}}},
    {"response": [{"headers": {"set": {"a": "{{"}}}]},
    {"tls": CLIENT_CHECK},
    {"tls": {"redirect": False}},
]


def random_manifest(rng):
    pick = rng.choice
    namespace, name, service = pick(["a", "b"]), pick("pqr"), pick(["web", "api"])
    match rng.randrange(12):
        case 0 | 1 | 2 | 3:
            host = pick(HOSTS)
            ingress = m.ingress(
                name,
                host,
                {pick(PATHS): service, pick(PATHS): "web"},
                path_type=pick(["Prefix", "Exact", "Exact", "bad"]),
                tls=host and pick(["tls", None]),
                annotations=pick([None, None, {"phasegate.dev/require-policy": "p"}]),
                namespace=namespace,
            )
            ingress["metadata"]["labels"] = {"tier": pick("12")}
            ingress["spec"]["ingressClassName"] = pick(["phasegate", "phasegate", "edge", None])
            if rng.random() < 0.3:
                backend = {"service": {"name": service, "port": {"number": 80}}}
                ingress["spec"]["defaultBackend"] = backend
            return dated(ingress, "pqr".index(name) + 1)
        case 4 | 5 | 6:
            selectors = [{"selector": {}}, {"selector": {"matchLabels": {"tier": "1"}}}]
            target = pick([{"name": pick("pqr")}, *selectors])
            target |= pick([{}, {}, {"host": HOSTS[0]}, {"path": "/x"}])
            spec = pick([*SPECS, {"tls": {"passthrough": True}}])
            return m.policy(name, namespace=namespace, targetRefs=[target], **spec)
        case 7:
            share = {"host": pick(HOSTS) or "*", "owner": namespace, "paths": {"/x": "b"}}
            extra = [{"sharedHosts": [share]}, {"tls": {"allowPassthrough": True}}]
            target = {"kind": "IngressClass"} | pick([{}, {"name": "edge"}])
            spec = pick(SPECS + extra * 3)
            return m.policy(pick("pq"), namespace="phasegate", targetRefs=[target], **spec)
        case 8:
            return ingress_class(pick(["phasegate", "edge"]), default=pick([True, False]))
        case 9:
            namespace = pick([namespace, "phasegate"])
            good = m.tls_secret("tls", LEAF, namespace=namespace)
            return pick([good, good, m.secret("tls", {"tls.crt": b"?"}, namespace)])
        case 10:
            return m.service(service, app_protocol=pick([None, "grpc"]), namespace=namespace)[0]
    endpoint = SimpleNamespace(host=f"192.0.2.{rng.randrange(3)}", port=80)
    ready = pick([True, False])
    return m.endpoint_slice(service, endpoint, name=name, namespace=namespace, ready=ready)


@pytest.mark.parametrize("seed", range(20))
def test_any_history_ends_as_a_cold_render_does(seed):
    rng = random.Random(seed)
    cluster = Cluster(default_certificate="phasegate/tls")
    for _ in range(40):
        for _ in range(rng.randint(1, 3)):
            manifests = [random_manifest(rng) for _ in range(rng.randint(1, 3))]
            cluster.change({key_of(each): rng.choice([each, each, None]) for each in manifests})
            cluster.wait(rng.choice([0, 0.5]))
        cluster.wait()
        cluster.objects = dict(rng.sample(list(cluster.objects.items()), len(cluster.objects)))
        cold = cluster.restarted()
        assert cold.snapshot.whole() == cluster.snapshot.whole()
        assert cold.statuses == cluster.statuses
        assert (cold.wanted, cold.saved) == (cluster.wanted, cluster.saved)


JUNK = [None, True, -1, 2**70, 1.5, "", "é/#%00", "a\nb", [], [None], [[]], {}, {"x": {"y": 1}}]


def spoil(value, rng):
    """Put junk, or a misspelt key, somewhere inside `value`."""
    key = rng.choice(list(value)) if isinstance(value, dict) else rng.randrange(len(value))
    if value[key] and isinstance(value[key], dict | list) and rng.random() < 0.8:
        spoil(value[key], rng)
    elif isinstance(value, dict) and rng.random() < 0.3:
        value[key[:-1]] = value.pop(key)
    else:
        value[key] = copy.deepcopy(rng.choice(JUNK))


def test_junk_in_one_object_affects_no_other_namespace():
    rng = random.Random(0)
    cluster = Cluster(m.ingress(), m.policy(access=GUARD))
    before = cluster.host
    for _ in range(1500):
        manifest = copy.deepcopy(random_manifest(rng))
        key = key_of(manifest)
        if key.namespace in ("a", "b"):
            spoil(manifest, rng)
            cluster.change({key: manifest})
            cluster.wait()
            assert cluster.host == before


def test_junk_in_a_guard_never_opens_its_location_unreported():
    rng = random.Random(0)
    cluster = Cluster(m.ingress())
    for _ in range(500):
        access = [{"when": "true", "require": "false"}, {"rateLimit": {"requests": 1, "per": "1s"}}]
        policy = m.policy(access=access)
        key = key_of(policy)
        spoil(policy["spec"], rng)
        cluster.change({key: policy})
        location = cluster.location
        if policy["spec"].get("access") and "TargetNotFound" not in cluster.reasons(policy):
            assert location.closed or location.policies, policy

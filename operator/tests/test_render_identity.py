"""The warning for a step that reads claims before any can be set."""

import pytest
from render_cluster import Cluster, key_of

from e2e.harness import manifests as m
from phasegate_operator.status.reports import policy_status

NGINX = "nginx.ingress.kubernetes.io/"
AUTH = {"externalAuth": {"url": "http://auth.example.com/"}}
SCRIPT = {"script": {"name": "hook"}}
WARY_KEY = "claims.?sub.orValue(client.ip)"


def limit(key="claims.sub", **step):
    return {"rateLimit": {"requests": 1, "per": "1m", "key": key}, **step}


def warned(cluster, name="app"):
    statuses = (
        each for key, each in cluster.statuses.items() if key.is_policy and key.name == name
    )
    (problems,) = (status.problems for status in statuses)
    assert all(problem.reason == "NoClaims" for problem in problems)
    return [problem.field for problem in problems]


def test_the_warning_names_the_step_and_field_and_leaves_the_policy_accepted():
    policy = m.policy(access=[limit(name="per-user"), AUTH])
    cluster = Cluster(m.ingress(), policy)
    conditions = policy_status({}, cluster.statuses[key_of(policy)], True, "now")["conditions"]
    assert [each["status"] for each in conditions] == ["True"] * 3
    assert conditions[0]["message"] == (
        "The policy is valid; warning: spec.access[0].rateLimit.key: step 'per-user' reads "
        f"`claims`, which no earlier step sets on {m.HOST}/, so all requests share one counter; "
        "put an authentication step before it"
    )


@pytest.mark.parametrize(
    ("step", "field"),
    [
        (limit(), "rateLimit.key"),
        ({"rateLimit": {"requests": "claims.quota", "per": "1m"}}, "rateLimit.requests"),
        ({"throttle": {"rate": 1, "key": "claims['sub']"}}, "throttle.key"),
        ({"concurrencyLimit": {"max": 1, "key": "claims.sub"}}, "concurrencyLimit.key"),
        ({"denylist": {"key": "claims.sub", "values": ["eve"]}}, "denylist.key"),
        ({"require": "claims.admin"}, "require"),
        ({"anyOf": [{"require": "claims.admin"}]}, "anyOf[0].require"),
        (limit("client.ip", when="claims.plan == 'free'"), "when"),
        ({"set": {"user": "claims.sub"}}, "set.user"),
    ],
)
def test_each_reader_needs_an_earlier_setter(step, field):
    for access in ([step], [step, AUTH]):
        assert warned(Cluster(m.ingress(), m.policy(access=access))) == [f"spec.access[0].{field}"]
    assert not warned(Cluster(m.ingress(), m.policy(access=[AUTH, step])))


@pytest.mark.parametrize(
    "others",
    [
        [m.policy("a-login", access=[AUTH])],
        [m.policy("login", access=[{"anyOf": [{"require": "false"}, AUTH]}], priority=-1)],
        [m.platform_policy(access=[AUTH], priority=9)],
        [m.policy("a-login", access=[SCRIPT]), m.scripts(hook="def access(ctx): pass")],
        [m.ingress(annotations={f"{NGINX}auth-url": "http://auth.example.com/"})],
    ],
)
def test_claims_may_come_from_elsewhere(others):
    cluster = Cluster(m.ingress(), m.policy(access=[limit()]))
    assert warned(cluster)
    cluster.apply(*others)
    assert not warned(cluster) and not warned(cluster.restarted())


def test_the_warning_follows_edits_of_another_policy():
    cluster = Cluster(m.ingress(), m.policy(access=[limit()]), m.policy("a", access=[AUTH]))
    for access, is_warned in (([{"require": "true"}], True), ([AUTH], False)):
        cluster.apply(m.policy("a", access=access))
        assert bool(warned(cluster)) == is_warned


def test_what_runs_later_is_no_help():
    in_rewrite = {"when": "claims.admin", "respond": {"status": 403}}
    cluster = Cluster(
        m.ingress(),
        m.ingress("second", "second.example.com"),
        m.platform_policy(access=[limit()]),
        m.policy("a-login", access=[AUTH]),
        m.policy(rewrite=[in_rewrite]),
    )
    assert warned(cluster, "platform") == ["spec.access[0].rateLimit.key"]
    assert warned(cluster) == ["spec.rewrite[0].when"]
    cluster.apply(m.platform_policy(access=[AUTH]))
    assert not warned(cluster)


@pytest.mark.parametrize(
    ("step", "is_warned"), [(limit(), True), (limit(when="request.under('/api')"), False)]
)
def test_a_conditional_step_may_be_meant_for_the_authenticated_locations(step, is_warned):
    login = m.policy("a-login", access=[AUTH], targetRefs=[{"name": "app", "path": "/api"}])
    cluster = Cluster(m.ingress(paths={"/": "web", "/api": "web"}), login, m.policy(access=[step]))
    assert bool(warned(cluster)) == is_warned


@pytest.mark.parametrize("step", [limit(WARY_KEY), limit(when="has(claims.sub)")])
def test_a_step_that_provides_for_anonymous_callers_is_warned_only_if_misplaced(step):
    assert not warned(Cluster(m.ingress(), m.policy(access=[step])))
    assert warned(Cluster(m.ingress(), m.policy(access=[step, AUTH])))


def test_a_location_that_is_closed_gives_no_warning():
    login = m.policy("a-login", access=[{"apiKey": {"secretRef": {"name": "absent"}}}])
    assert not warned(Cluster(m.ingress(), login, m.policy(access=[limit()])))

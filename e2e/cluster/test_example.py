"""examples/gateway.yaml does the same in a cluster as under `phasegate run`."""

import collections
import contextlib

import pytest
import yaml

from e2e.cluster.traffic import answers, steadily
from e2e.harness.backends import Echo
from e2e.harness.gateway import Gateway
from e2e.harness.kube import Cluster, Operator
from e2e.harness.manifests import secret, service
from e2e.harness.processes import wait_until
from e2e.harness.redis import RedisCluster
from e2e.harness.tools import REPOSITORY

EXAMPLE = REPOSITORY / "examples" / "gateway.yaml"
HOST = "api.example.com"


def example(per_user=None, rewrite_to="/v2/"):
    """The example's Ingress and policy, with room in the throttle for a test's pace."""
    ingress, policy = yaml.safe_load_all(EXAMPLE.read_text())
    steps = {step.get("name"): step for step in policy["spec"]["access"]}
    steps["per-address"]["throttle"] |= {"rate": 5000, "burst": 100}
    steps["per-user"]["rateLimit"] |= per_user or {"requests": 10_000}
    policy["spec"]["rewrite"][0]["path"]["to"] = rewrite_to
    return ingress, policy


class InCluster:
    """kube-apiserver, the operator, two proxies and a three-shard Redis Cluster."""

    def __init__(self, own, folder, supporting):
        self.cluster = own(Cluster(folder / "cluster"))
        operator = own(Operator(folder, self.cluster.kubeconfig()))
        redis = own(RedisCluster(shards=3))
        self.proxies = [own(operator.proxy(folder / n, f"--redis={redis.url}")) for n in "ab"]
        for proxy in self.proxies:
            proxy.wait_ready()
        self.cluster.install_crds()
        self.cluster.apply(supporting)
        self.cluster.kubectl("apply", "-f", EXAMPLE)
        self._wait_until_programmed()

    def apply(self, ingress, policy=None):
        self.cluster.apply(ingress, policy or [])
        if policy:
            self._wait_until_programmed()
        else:
            self.cluster.kubectl("delete", "gatewaypolicy", "api", "-n", "shop")

    def _wait_until_programmed(self):
        wait_until(
            lambda: (
                self.cluster.conditions("api", "shop").get("Programmed", {}).get("status") == "True"
            ),
            "the policy to be programmed",
        )


class FromFiles:
    """No cluster and no Redis: two workers share the limits."""

    def __init__(self, own, folder, supporting):
        self._supporting = supporting
        self._gateway = own(Gateway(folder, EXAMPLE.read_text(), supporting, workers=2))
        self.proxies = [self._gateway.wait_ready()] * 2

    def apply(self, ingress, policy=None):
        self._gateway.apply(ingress, policy or [], self._supporting)


@pytest.fixture(scope="module", params=[InCluster, FromFiles])
def site(request, tmp_path_factory, issuer):
    """Starts with the example as it is; the tests that edit it come last."""
    with contextlib.ExitStack() as stack:
        supporting = [
            service("shop", stack.enter_context(Echo()), namespace="shop"),
            secret("jwt-keys", {"public.pem": issuer.public_pem}, namespace="shop"),
        ]
        yield request.param(stack.enter_context, tmp_path_factory.mktemp("site"), supporting)


def test_the_request_is_rewritten(site, issuer):
    for proxy in site.proxies:
        response = proxy.request("/v1/x?platform=ios", HOST, headers=issuer.bearer("alice"))
        assert response.status == 200
        assert response.echoed.target == "/v2/x?platform=ios&client=ios"
        assert response.echoed.header("X-User") == "alice"


def test_a_token_is_required(site):
    for proxy in site.proxies:
        response = proxy.request("/v1/x", HOST)
        assert response.status == 401
        assert response.header("WWW-Authenticate").startswith("Bearer")


@pytest.mark.parametrize(
    "target",
    [
        "/admin/",
        "/admin",
        "/ADMIN/users",
        "/%61dmin/",
        "//admin/",
        "/./admin/",
        "/x/../admin/",
        "/x/%2e%2e/admin/",
        "/v1/../admin/?platform=ios",
        "/admin;x/",
        "/admin%2Fusers",
        "/admin\\users",
        "/x/..;/admin/",
    ],
)
def test_only_admins_reach_admin(site, issuer, target):
    for proxy in site.proxies:
        assert proxy.request(target, HOST, headers=issuer.bearer("bob", role="user")).status == 403


def test_an_admin_is_let_in(site, issuer):
    headers = issuer.bearer("root", role="admin")
    assert site.proxies[0].request("/admin/", HOST, headers=headers).status == 200


def test_exactly_10_of_30_pass_a_limit_of_10(site, issuer):
    site.apply(*example({"requests": 10, "per": "1h"}))
    headers = issuer.bearer("carol")
    responses = [site.proxies[n % 2].request("/v1/x", HOST, headers=headers) for n in range(30)]
    assert collections.Counter(response.status for response in responses) == {200: 10, 429: 20}


def test_editing_and_deleting_the_policy_fail_no_request(site, issuer):
    site.apply(*example())
    options = {"host": HOST, "target": "/v1/x", "headers": issuer.bearer("dave")}
    with steadily(200, *site.proxies, **options):
        ingress, policy = example(rewrite_to="/v3/")
        site.apply(ingress, policy)
        for proxy in site.proxies:
            assert proxy.request(**options).echoed.target == "/v3/x"

        del ingress["metadata"]["annotations"]
        site.apply(ingress)
        for proxy in site.proxies:
            assert answers(proxy, 200, HOST, "/v1/x").echoed.target == "/v1/x"


def test_a_required_policy_cannot_be_deleted_to_get_in(site):
    ingress, policy = example()
    site.apply(ingress, policy)
    site.apply(ingress)
    for proxy in site.proxies:
        answers(proxy, 503, HOST)

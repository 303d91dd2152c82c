from e2e.harness import manifests
from e2e.harness.gateway import Gateway
from e2e.harness.redis import RedisServer
from e2e.nginx.site import annotated


def test_who_counts_together(own, tmp_path, echo):
    """The first two pods are asked to count together; the third is not."""
    redis = own(RedisServer())
    paced = annotated({"limit-rpm": "1", "limit-burst-multiplier": "3"})
    fleet_wide = annotated({"global-rate-limit": "4", "global-rate-limit-window": "1h"})
    objects = [
        manifests.ingress(annotations=paced),
        manifests.ingress("global", paths={"/global": "web"}, annotations=fleet_wide),
        manifests.service("web", echo),
    ]
    options = [["--nginx-limit-scope=cluster"]] * 2 + [[]]
    pods = [
        own(Gateway(tmp_path / str(number), objects, arguments=[f"--redis={redis.url}", *more]))
        for number, more in enumerate(options)
    ]
    *together, alone = (pod.wait_ready() for pod in pods)

    def admitted(pods, target):
        return [pod.request(target).status for pod in pods for _ in range(6)].count(200)

    assert admitted(together, "/") == admitted([alone], "/") == admitted(pods, "/global") == 4

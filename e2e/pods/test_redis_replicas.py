"""With replicas, counters outlive a primary. The cluster re-forms whatever is lost."""

import pytest

from e2e.pods.harness.commands import until
from e2e.pods.harness.release import REDIS
from e2e.pods.harness.traffic import LIMITED_HOST


@pytest.fixture(scope="module")
def primaries(release):
    """Waits for three primaries with a replica each, and returns their names."""
    release.upgrade({"redis": {"replicasPerShard": 1}})

    def wait(replacing=()):
        release.namespace.settled(REDIS, 6, replacing)

        def paired():
            found = release.redis_primaries()
            assert len(found) == 3
            for pod in found:
                assert "state=online" in release.redis(pod, "info", "replication")
            return found

        return until(paired)

    return wait


def test_counters_outlive_every_primary(primaries, release, traffic):
    lost = primaries()
    old = release.namespace.get("pods", *lost)["items"]
    user = traffic.use_up_shared_limit()

    release.namespace.kubectl("delete", "pods", *lost, "--wait=false")

    assert set(primaries(replacing=old)).isdisjoint(lost)
    traffic.use_up_shared_limit()
    assert traffic.spread(LIMITED_HOST, user) == {429: 30}


def test_the_cluster_re_forms_after_a_failover_and_the_loss_of_every_pod(
    primaries, release, traffic
):
    old = release.namespace.pods(REDIS)

    release.namespace.kubectl("delete", "pods", f"--selector={REDIS}", "--force")

    primaries(replacing=old)
    traffic.use_up_shared_limit()

import itertools

import pytest

from e2e.harness.kube import Cluster, Operator


@pytest.fixture(scope="session")
def shared_cluster(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("cluster")) as cluster:
        cluster.install_crds()
        yield cluster


@pytest.fixture
def cluster(shared_cluster):
    shared_cluster.clear()
    return shared_cluster


@pytest.fixture
def start_operator(cluster, own, tmp_path):
    """Operators of one test share a folder, so one on the same port is the same operator."""
    numbers = itertools.count()

    def start(*arguments, kubeconfig=None, port=None):
        log = f"operator-{next(numbers)}.log"
        kubeconfig = kubeconfig or cluster.kubeconfig()
        return own(Operator(tmp_path, kubeconfig, *arguments, port=port, log=log))

    return start


@pytest.fixture
def start_proxy(own, tmp_path):
    folders = (tmp_path / f"proxy-{number}" for number in itertools.count())
    return lambda operator, **options: own(operator.proxy(next(folders), **options))

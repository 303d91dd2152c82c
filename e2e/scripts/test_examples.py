"""The script examples, served by `phasegate run` as docs/scripts.md shows."""

import json
import shutil

import pytest
import yaml

from e2e.cluster.traffic import answers
from e2e.harness.backends import Echo
from e2e.harness.gateway import Proxy
from e2e.harness.processes import wait_until
from e2e.harness.tools import REPOSITORY
from e2e.observability.tools import phasegate

EXAMPLES = "transform", "count", "switch"


@pytest.fixture(scope="module")
def backends():
    with Echo() as catalog, Echo() as others:
        yield {"catalog": catalog, "blog": others, "store": others}


@pytest.fixture(scope="module")
def gateway(tmp_path_factory, backends):
    folder = tmp_path_factory.mktemp("examples")
    for name in EXAMPLES:
        shutil.copytree(REPOSITORY / "examples" / name, folder / name)
    options = [f"--backend={name}={backend.address}" for name, backend in backends.items()]
    with Proxy(folder, "run", *EXAMPLES, *options, workers=2) as proxy:
        yield proxy.wait_ready()


def test_transform(gateway, backends):
    catalog, host = backends["catalog"], "catalog.example.com"
    products = json.dumps([{"name": "tea", "cents": 350}]).encode()
    catalog.answer = lambda wire, _: wire.respond(200, body=products)
    assert gateway.request("/products", host).json() == {"tea": "3.50 EUR"}
    catalog.close()
    response = gateway.request("/products", host)
    assert (response.status, response.json()) == (502, {"error": "the catalog is unavailable"})


def test_count(gateway):
    sent = sum(len(gateway.request("/post", "blog.example.com").body) for _ in range(20))
    wait_until(
        lambda: gateway.request("/stats", "blog.example.com").json() == {"2xx": 20, "bytes": sent}
    )


def test_switch(gateway):
    def phasegate_dict(*arguments):
        return phasegate("dict", *arguments, "-f", gateway.folder / "switch")

    def becomes(wanted):
        def state():
            response = answers(gateway, 200, "store.example.com", "/checkout/pay")
            return response.echoed.target, response.header("x-checkout")

        wait_until(lambda: state() == wanted)

    off, on = ("/checkout/pay", None), ("/v2/checkout/pay", "new")
    becomes(off)
    assert phasegate_dict("set", "features", "new-checkout", "true", "--ttl", "1h").exit_code == 0
    becomes(on)
    assert phasegate_dict("get", "features", "new-checkout").output == "true\n"
    assert phasegate_dict("set", "features", "new-checkout", "true", "--ttl", "1s").exit_code == 0
    becomes(off)
    assert phasegate_dict("get", "features", "new-checkout").exit_code == 1


@pytest.mark.parametrize("name", EXAMPLES)
def test_the_docs_show_each_script_as_it_is(name):
    config_map = yaml.safe_load((REPOSITORY / "examples" / name / "script.yaml").read_text())
    (source,) = config_map["data"].values()
    page = (REPOSITORY / "docs" / "scripts.md").read_text()
    assert " ".join(source.split()) in " ".join(page.split())

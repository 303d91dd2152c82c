import os
import signal

from e2e.harness import manifests
from e2e.harness.processes import wait_until
from e2e.observability.tools import Scrape

SHUT = manifests.policy(
    access=[{"name": "shut", "when": "request.under('/a')", "require": "false"}]
)


def test_counts_are_summed_over_workers_and_outlive_them(run_gateway, echo):
    gateway = run_gateway(manifests.ingress(), manifests.service("web", echo), SHUT, workers=2)
    for path in ["/", "/", "/a"] * 10:
        gateway.request(path)
    before = Scrape(gateway)
    assert before.by("requests_total", "status") == {"200": 20, "403": 10}
    assert before.by("refusals_total", "step") == {"demo/app/access/shut": 10}
    assert before.by("upstream_results_total", "result") == {"answered": 20}
    assert before.sum("request_duration_seconds_count", ingress="demo/app") == 30

    for worker in gateway.worker_pids():
        os.kill(worker, signal.SIGKILL)
    wait_until(lambda: Scrape(gateway).sum("worker_restarts_total") == 2)
    after = Scrape(gateway.wait_ready())
    for name, samples in before.samples.items():
        if name.endswith(("_total", "_count")):
            assert after.sum(name) >= sum(sample.value for sample in samples), name


def test_labels_come_from_the_configuration_and_go_with_it(run_gateway, echo, root_authority):
    certificate = root_authority.issue("secure.test")
    wild = [manifests.ingress(host="*.example.com"), manifests.service("web", echo)]
    secure = [
        manifests.ingress("s", "secure.test", tls="tls"),
        manifests.tls_secret("tls", certificate),
    ]
    odd = manifests.policy(access=[{"name": 'a"b\\c\n{0}', "require": "false"}])
    gateway = run_gateway(wild, secure, odd)
    for host in ("chosen.example.com", "chosen.test", "secure.test"):
        gateway.request("/chosen", host, method="CHOSEN")
    scrape = Scrape(gateway)
    assert "chosen" not in scrape.text.lower()
    assert scrape.by("requests_total", "host") == {"*.example.com": 1, "": 1, "secure.test": 1}
    assert scrape.by("refusals_total", "step") == {'demo/app/access/a"b\\c\n{0}': 1}
    end = certificate.certificate.not_valid_after_utc
    assert scrape.by("certificate_expiry_timestamp_seconds", "secret") == {
        "demo/tls": end.timestamp()
    }

    gateway.apply(wild, manifests.policy(access=[{"require": "nonsense("}]))
    later = Scrape(gateway)
    assert "secure.test" not in later.text
    assert not later.samples["refusals_total"]
    assert not later.samples["certificate_expiry_timestamp_seconds"]
    assert later.sum("requests_total", host="*.example.com") == 1
    assert later.sum("closed_locations") == 1
    assert later.sum("configuration_version") == scrape.sum("configuration_version") + 1

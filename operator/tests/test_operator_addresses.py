import pytest

from phasegate_operator.addresses import Addresses
from phasegate_operator.options import Options
from phasegate_operator.render import ObjectKey

OURS = {"app.kubernetes.io/name": "phasegate"}


def addresses(*publish):
    unused = dict.fromkeys(("default_certificate", "feed", "webhook", "admin", "credentials"))
    return Addresses(
        Options(
            name="edge",
            namespace="system",
            ingress_class="phasegate",
            watch_namespaces=(),
            publish_addresses=publish,
            **unused,
        )
    )


def service(name, labels, namespace="system", status=None, **spec):
    manifest = {"metadata": {"labels": labels}, "spec": spec, "status": status or {}}
    return {ObjectKey("Service", namespace, name): manifest}


def endpoints(name, *ips):
    manifest = {
        "metadata": {"labels": {"kubernetes.io/service-name": name}},
        "endpoints": [{"addresses": [ip]} for ip in ips] or None,
    }
    return {ObjectKey("EndpointSlice", "system", f"{name}-x"): manifest}


def test_own_addresses_are_those_of_the_release_s_services_and_their_pods():
    found = addresses()
    found.update(
        service("edge-proxy", OURS, clusterIPs=["10.96.0.2", "fd00::2"])
        | service("edge-redis", OURS, clusterIPs=["None"])
        | endpoints("edge-redis", "10.244.0.5")
        | endpoints("edge-proxy")
        | service("auth", {}, clusterIPs=["10.96.0.3"])
        | endpoints("auth", "10.244.0.6")
        | service("impostor", OURS, namespace="tenant", clusterIPs=["10.96.0.4"])
    )
    assert found.own == ("10.244.0.5", "10.96.0.2", "fd00::2")
    found.update(dict.fromkeys(endpoints("edge-redis")))
    assert found.own == ("10.96.0.2", "fd00::2")


@pytest.mark.parametrize(
    ("fields", "published"),
    [
        ({"type": "LoadBalancer"}, []),
        ({"type": "ClusterIP"}, [{"ip": "10.96.0.2"}]),
        ({"type": "NodePort", "externalIPs": ["192.0.2.9"]}, [{"ip": "192.0.2.9"}]),
        (
            {"status": {"loadBalancer": {"ingress": [{"hostname": "lb.test"}, {"ip": "fd00::1"}]}}},
            [{"ip": "fd00::1"}, {"hostname": "lb.test"}],
        ),
    ],
)
def test_published_addresses_come_from_the_proxy_service_unless_given(fields, published):
    found, given = addresses(), addresses("edge.test")
    for each in (found, given):
        each.update(service("edge-proxy", OURS, clusterIPs=["10.96.0.2"], **fields))
    assert (found.published, given.published) == (published, [{"hostname": "edge.test"}])

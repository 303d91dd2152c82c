import pytest

from phasegate_operator.render import NginxSettings, Settings
from phasegate_operator.render.classes import Classes
from phasegate_operator.render.objects import IngressClass


@pytest.mark.parametrize(("own", "served"), [("phasegate", "nginx"), ("internal", "internal")])
def test_two_releases_do_not_both_take_class_nginx(own, served):
    classes = Classes(Settings(ingress_class=own, cluster=True, nginx=NginxSettings(compat=True)))
    classes.known["nginx"] = IngressClass("k8s.io/ingress-nginx", False)
    classes.known["internal"] = IngressClass("k8s.io/internal-ingress-nginx", False)
    assert list(filter(classes.serves, classes.known)) == [served]

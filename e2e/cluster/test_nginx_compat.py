from e2e.cluster.traffic import answers
from e2e.harness.manifests import NAMESPACE, ingress, secret, service
from e2e.harness.processes import wait_until
from e2e.nginx.site import annotated, config_map


def test_class_nginx_follows_its_config_map_and_secrets(cluster, start_operator, start_proxy, echo):
    app = ingress(annotations=annotated({"auth-type": "basic", "auth-secret": "users"}))
    app["spec"]["ingressClassName"] = "nginx"
    cluster.apply(app, service("web", echo))
    operator = start_operator("--nginx-compat", f"--nginx-configmap={NAMESPACE}/controller")
    proxy = start_proxy(operator).wait_ready()
    assert proxy.request().status == 503
    wait_until(lambda: [e for e in cluster.events("app") if "auth-secret" in e["message"]])
    cluster.apply(secret("users", {"auth": b"ann:{PLAIN}secret"}))
    answers(proxy, 401)

    cluster.apply(config_map("controller", {"denylist-source-range": "127.0.0.1"}, NAMESPACE))
    answers(proxy, 403)
    cluster.apply(config_map("controller", {"denylist-source-range": "typo"}, NAMESPACE))
    wait_until(lambda: [e for e in cluster.events("controller") if "typo" in e["message"]])
    assert proxy.request().status == 403

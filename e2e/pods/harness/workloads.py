"""The pods that the tests run beside the release."""

from e2e.pods.harness import images


def service(name, port, target_port):
    spec = {"selector": {"app": name}, "ports": [{"port": port, "targetPort": target_port}]}
    return resource("v1", "Service", name, spec=spec)


def deployment(name, replicas, command, **container):
    template = pod(name, command, **container)
    spec = {
        "replicas": replicas,
        "strategy": {"rollingUpdate": {"maxSurge": "100%", "maxUnavailable": 0}},
        "selector": {"matchLabels": {"app": name}},
        "template": {"metadata": {"labels": {"app": name}}, "spec": template["spec"]},
    }
    return resource("apps/v1", "Deployment", name, spec=spec)


def pod(name, command, **container):
    """A restricted pod that has `in_pod/` at /scripts. Any image with Python would do."""
    container = {
        "name": name,
        "image": images.PHASEGATE,
        "command": command,
        "securityContext": {
            "runAsNonRoot": True,
            "runAsUser": 65532,
            "allowPrivilegeEscalation": False,
            "capabilities": {"drop": ["ALL"]},
            "seccompProfile": {"type": "RuntimeDefault"},
        },
        "volumeMounts": [{"name": "scripts", "mountPath": "/scripts"}],
    } | container
    volumes = [{"name": "scripts", "configMap": {"name": "scripts"}}]
    manifest = resource("v1", "Pod", name, spec={"containers": [container], "volumes": volumes})
    manifest["metadata"]["labels"] = {"app": name}
    return manifest


def resource(api_version, kind, name, **fields):
    return {"apiVersion": api_version, "kind": kind, "metadata": {"name": name}} | fields

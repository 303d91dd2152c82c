"""A whole Kubernetes node inside namespaces of its own. Needs root and cgroup v1."""

import contextlib
import json
import os
import shutil
import signal
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from e2e.harness.tools import tool
from e2e.pods.harness import images
from e2e.pods.harness.commands import run, until

SCRIPT = Path(__file__).with_name("sandbox.sh")
NODE_IP = "10.200.0.1"
POD_NETWORK = "10.244.0.0/24"
POD_GATEWAY = "10.244.0.1/24"
SERVICE_NETWORK = "10.96.0.0/16"
API_SERVICE_IP = "10.96.0.1"
CNI_PLUGINS = Path("/usr/lib/cni")


def missing_requirements():
    programs = ("buildah", "containerd", "runc", "iptables", "conntrack", "ip", "nsenter")
    needs = {
        "root": os.geteuid() == 0,
        "cgroup v1": Path("/sys/fs/cgroup/memory/tasks").exists(),
        f"CNI plugins in {CNI_PLUGINS}": (CNI_PLUGINS / "bridge").exists(),
    } | {program: shutil.which(program) for program in programs}
    return [need for need, met in needs.items() if not met]


@contextlib.contextmanager
def sandbox(logs):
    """A ready node that holds the images. Its daemons write to the folder `logs`."""
    state = Path(tempfile.mkdtemp(prefix="phasegate-pods-"))
    hold = [SCRIPT, "hold", state, NODE_IP]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    node = Sandbox(state, logs)
    try:
        # In a session of its own, so that Ctrl-C cannot cut its cleaning up short.
        with subprocess.Popen(hold, **pipes, start_new_session=True) as holder:
            if holder.stdout.readline() != b"ready\n":
                raise RuntimeError("The sandbox did not start; its error is above.")
            node.start()
            yield node
    finally:
        node.reap()


class Sandbox:
    def __init__(self, state, logs):
        self._state = state
        self._logs = logs
        self._daemons = {}
        # One self-signed identity is the authority, every server and the administrator.
        self._certificate = state / "identity.crt"
        self._key = state / "identity.key"
        self.kubeconfig = state / "kubeconfig"

    @property
    def client_prefix(self):
        """What goes before a command that talks to the API server."""
        return ["nsenter", "--net", "--target", (self._state / "pid").read_text().strip()]

    def run(self, *command):
        return run(SCRIPT, "enter", self._state, *command).stdout

    def restart_api_server(self):
        old = self._daemons["kube-apiserver"]
        os.killpg(old.pid, signal.SIGKILL)
        old.wait()
        until(self._api_port_is_free)
        self._start_api_server()

    def start(self):
        builder = images.Builder(self._state / "images")
        with ThreadPoolExecutor() as threads:
            builds = map(threads.submit, (builder.pause, builder.redis, builder.phasegate))
            builds = list(builds)
            self._create_identity()
            self._start_control_plane()
            self._create_pod_network()
            self._start_runtime()
            self._start_node_agents()
            for build in builds:
                self.run("ctr", "--namespace=k8s.io", "images", "import", build.result())

    def reap(self):
        for daemon in self._daemons.values():
            daemon.wait()

    def _create_identity(self):
        run(
            *(tool("openssl"), "req", "-x509", "-nodes", "-days", "2"),
            *("-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256"),
            *("-keyout", self._key, "-out", self._certificate),
            *("-subj", "/O=system:masters/CN=admin"),
            *("-addext", "keyUsage=critical,keyCertSign,digitalSignature"),
            *("-addext", f"subjectAltName=IP:{NODE_IP},IP:{API_SERVICE_IP}"),
        )
        cluster = {"server": f"https://{NODE_IP}:6443", "certificate-authority": self._certificate}
        user = {"client-certificate": self._certificate, "client-key": self._key}
        self._write(
            "kubeconfig",
            {
                "apiVersion": "v1",
                "kind": "Config",
                "clusters": [{"name": "test", "cluster": cluster}],
                "users": [{"name": "test", "user": user}],
                "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
                "current-context": "test",
            },
        )

    def _start_control_plane(self):
        self._start("etcd", "--data-dir=/var/lib/etcd")
        self._start_api_server()
        shared = [f"--kubeconfig={self.kubeconfig}", "--leader-elect=false", "--secure-port=0"]
        self._start("kube-scheduler", *shared)
        self._start(
            "kube-controller-manager",
            *shared,
            f"--root-ca-file={self._certificate}",
            "--controllers=*,-serviceaccount-token-controller",
            "--flex-volume-plugin-dir=/var/lib/volume-plugins",
        )

    def _start_api_server(self):
        self._start(
            "kube-apiserver",
            "--etcd-servers=http://127.0.0.1:2379",
            f"--advertise-address={NODE_IP}",
            "--authorization-mode=RBAC",
            f"--service-cluster-ip-range={SERVICE_NETWORK}",
            f"--tls-cert-file={self._certificate}",
            f"--tls-private-key-file={self._key}",
            f"--client-ca-file={self._certificate}",
            f"--kubelet-client-certificate={self._certificate}",
            f"--kubelet-client-key={self._key}",
            "--kubelet-preferred-address-types=InternalIP",
            f"--service-account-key-file={self._certificate}",
            f"--service-account-signing-key-file={self._key}",
            "--service-account-issuer=https://kubernetes.default.svc",
        )
        ready = [tool("kubectl"), f"--kubeconfig={self.kubeconfig}", "get", "--raw=/readyz"]
        until(lambda: self.run(*ready))

    def _api_port_is_free(self):
        assert not self.run("ss", "--no-header", "--listening", "--tcp", "sport = :6443")

    def _create_pod_network(self):
        # A fixed address, or the bridge would change it as pods come and go.
        self.run("ip", "link", "add", "pods", "address", "02:00:00:00:00:01", "type", "bridge")
        self.run("ip", "address", "add", POD_GATEWAY, "dev", "pods")
        self.run("ip", "link", "set", "pods", "up")
        self.run("ip", "route", "add", SERVICE_NETWORK, "dev", "pods")
        # Both settings belong to the sandbox's network namespace.
        self.run("sysctl", "net.ipv4.ip_forward=1", "net.bridge.bridge-nf-call-iptables=1")
        bridge = {
            "type": "bridge",
            "bridge": "pods",
            "isGateway": True,
            "hairpinMode": True,
            "ipam": {"type": "host-local", "subnet": POD_NETWORK, "routes": [{"dst": "0.0.0.0/0"}]},
        }
        host_ports = {"type": "portmap", "capabilities": {"portMappings": True}}
        (self._state / "cni").mkdir()
        network = {"cniVersion": "1.0.0", "name": "pods", "plugins": [bridge, host_ports]}
        self._write("cni/pods.conflist", network)

    def _start_runtime(self):
        configuration = self._state / "containerd.toml"
        configuration.write_text(f"""
            version = 2
            disabled_plugins = ["io.containerd.internal.v1.opt"]
            [plugins."io.containerd.grpc.v1.cri"]
            sandbox_image = "{images.PAUSE}"
            restrict_oom_score_adj = true
            disable_apparmor = true
            disable_hugetlb_controller = true
            cni = {{ bin_dir = "{CNI_PLUGINS}", conf_dir = "{self._state}/cni" }}
        """)
        self._start("containerd", f"--config={configuration}", path="containerd")
        until(lambda: self.run("ctr", "version"))

    def _start_node_agents(self):
        kubeconfig = f"--kubeconfig={self.kubeconfig}"
        kubelet = {
            "apiVersion": "kubelet.config.k8s.io/v1beta1",
            "kind": "KubeletConfiguration",
            "authentication": {"x509": {"clientCAFile": self._certificate}},
            "cgroupDriver": "cgroupfs",
            "failSwapOn": False,
            "oomScoreAdj": 0,
            "clusterDNS": [NODE_IP],
            "clusterDomain": "cluster.local",
            "resolvConf": "",
            "volumePluginDir": "/var/lib/volume-plugins",
            "imageGCHighThresholdPercent": 100,
            "evictionHard": {"memory.available": "100Mi"},
        }
        configuration = self._write("kubelet.json", kubelet)
        self._start("kubelet", kubeconfig, f"--config={configuration}", f"--node-ip={NODE_IP}")
        self._start(
            "kube-proxy",
            kubeconfig,
            f"--cluster-cidr={POD_NETWORK}",
            "--conntrack-max-per-core=0",
            "--oom-score-adj=0",
        )
        corefile = self._state / "Corefile"
        corefile.write_text(f"""
            . {{
                bind {NODE_IP}
                kubernetes cluster.local {{
                    kubeconfig {self.kubeconfig} test
                }}
            }}
        """)
        self._start("coredns", f"-conf={corefile}")

    def _start(self, program, *arguments, path=None):
        command = [SCRIPT, "enter", self._state, path or tool(program), *arguments]
        with (self._logs / f"{program}.log").open("a") as log:
            self._daemons[program] = subprocess.Popen(
                command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, start_new_session=True
            )

    def _write(self, name, content):
        path = self._state / name
        path.write_text(json.dumps(content, default=str))
        path.chmod(0o600)
        return path

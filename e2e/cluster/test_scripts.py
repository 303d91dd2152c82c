"""Scripts and switches, from a real API server to proxies that come and go."""

import subprocess

from e2e.cluster.traffic import answers, steadily
from e2e.harness.manifests import ingress, platform_policy, policy, scripts, service
from e2e.harness.processes import PHASEGATE, wait_until

GATE = "def access(ctx): ctx.deny(ctx.shared('gate').get('status', 401))"


def test_a_script_and_a_switch_outlive_a_broken_edit_and_every_process(
    cluster, start_operator, start_proxy, echo
):
    def phasegate_dict(*arguments):
        environment = {"KUBECONFIG": str(cluster.kubeconfig())}
        command = [*PHASEGATE, "dict", *arguments]
        return subprocess.run(command, env=environment, check=True, capture_output=True).stdout

    calling = "async def rewrite(ctx): await ctx.http.get(ctx.params['url'])"
    call = {"script": {"name": "call", "params": {"url": f"http://{echo.address}"}}}
    cluster.apply(
        ingress(),
        ingress("caller", "caller.example.com"),
        service("web", echo),
        scripts(gate=GATE, call=calling),
        policy(access=[{"script": {"name": "gate"}}]),
        policy("caller", "caller", rewrite=[call]),
        platform_policy(when="request.path == '/platform'", rewrite=[call]),
    )
    operator = start_operator()
    proxy = start_proxy(operator).wait_ready()
    answers(proxy, 401)

    # Only the platform's own steps may call loopback.
    assert proxy.request("/platform").status == 401
    assert proxy.request("/", "caller.example.com").status == 500
    assert len(echo.requests) == 1

    phasegate_dict("set", "gate", "status", "418", "--ttl", "1h")
    answers(proxy, 418)
    with steadily(418, proxy):
        cluster.apply(scripts(gate=f"import time\n{GATE}; time.sleep(1)", call=calling))
        wait_until(lambda: len(cluster.events("scripts", "phasegate")) == 2)
        messages = sorted(event["message"] for event in cluster.events("scripts", "phasegate"))
        assert "gate.py: line 2: time.sleep blocks the worker" in messages[0]
        assert operator.metric("last_good_revisions") == 1
        cluster.apply(scripts(gate=f"import no_such_package\n{GATE}", call=calling))
        wait_until(lambda: "No module named" in str(cluster.events("scripts", "phasegate")))
        operator.process.stop()

    newcomer = start_proxy(start_operator()).wait_ready()
    assert newcomer.request().status == 418
    assert phasegate_dict("delete", "gate", "status") == b"status is unset\n"
    answers(newcomer, 401)

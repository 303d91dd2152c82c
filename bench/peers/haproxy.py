"""HAProxy on one thread. It verifies every token, and keeps limits in its own memory."""

import os
from pathlib import Path

from bench.rig import Rig, installed
from e2e.harness.processes import Process


def _gateway_rules(rig: Rig) -> str:
    requests, seconds = rig.workload.limit
    return f"""
        stick-table type string len 32 size 200k expire {seconds}s store http_req_rate({seconds}s)
        http-request set-var(txn.token) http_auth_bearer
        acl signed var(txn.token),jwt_verify(RS256,"{rig.token_key}") -m int 1
        http-request deny deny_status 401 unless signed
        http-request set-var(txn.now) date
        acl current var(txn.token),jwt_payload_query('$.exp','int'),sub(txn.now) -m int gt 0
        http-request deny deny_status 401 unless current
        http-request track-sc0 var(txn.token),jwt_payload_query('$.sub')
        http-request return status 429 if {{ sc_http_req_rate(0) gt {requests} }}
        http-request replace-path ^/v1/(.*) /v2/\\1
    """


def start(rig: Rig, folder: Path, port: int) -> Process:
    workload = rig.workload
    routes = folder / "routes.map"
    routes.write_text(
        "".join(
            f"{host}{prefix}/ web\n" for host in workload.host_names for prefix in workload.prefixes
        )
    )
    tls = f"ssl crt {rig.certificate_and_key} alpn h2,http/1.1" if workload.tls else ""
    configuration = folder / "haproxy.cfg"
    configuration.write_text(
        f"""
        global
            nbthread 1
            maxconn 400
            log stdout format raw local0
            {"tune.bufsize 262144" if max(workload.body_size, workload.reply_size) > 16384 else ""}
        defaults
            mode http
            timeout connect 5s
            timeout client 60s
            timeout server 60s
        frontend ingress
            bind 127.0.0.1:{port} {tls}
            log global
            option httplog
            http-request set-var(txn.route) base,map_beg({routes})
            {_gateway_rules(rig) if workload.gateway else ""}
            http-request set-header X-Forwarded-For %[src]
            http-request set-header X-Forwarded-Host %[req.hdr(host)]
            http-request set-header X-Forwarded-Port {port}
            http-request set-header X-Forwarded-Proto {"https" if workload.tls else "http"}
            http-request set-header X-Real-IP %[src]
            http-request set-header X-Request-ID %[uuid]
            use_backend %[var(txn.route)]
        backend web
            http-reuse always
            server web 127.0.0.1:{rig.backend_port}
"""
    )
    # It can log only to a socket or a descriptor, so its standard output is the access log.
    discard_output = ["sh", "-c", f'exec "$@" >{os.devnull}', "sh"]
    command = [*discard_output, installed("haproxy"), "-db", "-f", configuration]
    return Process(command, folder / "output.log")

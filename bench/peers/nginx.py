"""nginx as a peer, with OpenResty's Lua module in the gateway workloads, and as the backend."""

import os
from pathlib import Path

from bench.rig import Rig, installed
from e2e.harness.processes import Process

_LUA_MODULES = """
load_module /usr/lib/nginx/modules/ndk_http_module.so;
load_module /usr/lib/nginx/modules/ngx_http_lua_module.so;
"""
_FORWARDED = {
    "Host": "$http_host",
    "X-Forwarded-For": "$remote_addr",
    "X-Forwarded-Host": "$http_host",
    "X-Forwarded-Port": "$server_port",
    "X-Forwarded-Proto": "$scheme",
    "X-Real-IP": "$remote_addr",
    "X-Request-ID": "$request_id",
}
_ECHO_TUNNEL = """
    lua_socket_log_errors off;
    content_by_lua_block {
        ngx.status, ngx.header.upgrade = 101, "websocket"
        ngx.send_headers()
        ngx.flush(true)
        local tunnel = ngx.req.socket(true)
        repeat local data = tunnel:receiveany(65536) until not (data and tunnel:send(data))
    }
"""
_TEMPORARY_FILES = ("client_body", "proxy", "fastcgi", "scgi", "uwsgi")


def _run(folder: Path, http: str, *, lua: bool) -> Process:
    (folder / "nginx.conf").write_text(f"""
        {_LUA_MODULES if lua else ""}
        {"user root;" if os.geteuid() == 0 else ""}
        daemon off;
        pid nginx.pid;
        error_log stderr warn;
        worker_processes 1;
        pcre_jit on;
        events {{ worker_connections 20000; }}
        http {{
            {" ".join(f"{kind}_temp_path {kind};" for kind in _TEMPORARY_FILES)}
            keepalive_requests 1000000000;
            client_max_body_size 0;
            {http}
        }}
    """)
    return Process([installed("nginx"), "-p", folder, "-c", "nginx.conf"], folder / "output.log")


def start(rig: Rig, folder: Path, port: int) -> Process:
    workload = rig.workload
    listen = f"127.0.0.1:{port} {'ssl' * workload.tls} {'http2' * workload.http2}"
    settings, content = "", "proxy_pass http://backend;"
    if workload.tls:
        settings += f"""
            ssl_protocols TLSv1.2 TLSv1.3;
            ssl_certificate {rig.certificate_and_key};
            ssl_certificate_key {rig.certificate_and_key};
        """
    if workload.gateway:
        requests, seconds = workload.limit
        settings += f"""
            lua_package_path "{Path(__file__).parent}/?.lua;;";
            lua_socket_log_errors off;
            init_by_lua_block {{
                require("gateway").init("{rig.token_key}", {rig.redis_port}, {requests}, {seconds})
            }}
        """
        content = 'access_by_lua_block { require("gateway").access() } '
        content += "proxy_pass http://backend/v2/;"
    headers = _FORWARDED | {"Connection": '""'}
    if workload.websocket:
        headers |= {"Connection": "upgrade", "Upgrade": "$http_upgrade"}
    if workload.grpc:
        content = "grpc_pass grpc://backend;"
    module = "grpc" if workload.grpc else "proxy"
    settings += "".join(f"{module}_set_header {name} {value};" for name, value in headers.items())
    paths = [f"{prefix}/" for prefix in workload.prefixes]
    if workload.regex:
        paths = [f"~* ^{pattern}" for pattern in workload.patterns]
    locations = "\n".join(f"location {path} {{ {content} }}" for path in paths)
    servers = "\n".join(
        f"server {{ listen {listen}; server_name {host}; {locations} }}"
        for host in workload.host_names
    )
    # Bodies stream through memory, as in the other proxies, and never go by way of a file.
    return _run(
        folder,
        f"""
        access_log {os.devnull} combined buffer=64k;
        server_names_hash_max_size 65536;
        server_names_hash_bucket_size 128;
        upstream backend {{
            server 127.0.0.1:{rig.backend_port};
            keepalive 128;
            keepalive_requests 1000000000;
        }}
        proxy_http_version 1.1;
        proxy_request_buffering off;
        client_body_buffer_size 256k;
        proxy_buffers 8 64k;
        proxy_max_temp_file_size 0;
        {settings}
        {servers}
        """,
        lua=workload.gateway,
    )


def start_backend(rig: Rig, folder: Path) -> Process:
    """Answers 200 only if the proxy has done its work, so that every response checks it."""
    workload = rig.workload
    if workload.websocket:
        content = _ECHO_TUNNEL
    elif workload.body_size:
        content = f"""
            {"default_type application/grpc; add_trailer grpc-status 0;" * workload.grpc}
            client_body_buffer_size 2m;
            client_body_in_single_buffer on;
            content_by_lua_block {{
                ngx.req.read_body()
                ngx.header.content_length = {workload.reply_size}
                ngx.print(string.rep("x", {workload.reply_size}))
            }}
        """
    elif workload.reply_size <= 1024:
        content = f'return 200 "{"x" * workload.reply_size}";'
    else:
        (folder / "reply").write_bytes(b"x" * workload.reply_size)
        content = f"sendfile on; root {folder}; try_files /reply =500;"
    return _run(
        folder,
        f"""
        access_log off;
        server {{
            listen 127.0.0.1:{rig.backend_port} {"http2" * workload.grpc} backlog=4096;
            if ($http_x_forwarded_for != 127.0.0.1) {{ return 400; }}
            {"add_header ETag $request_id;" if workload.varied else ""}
            if ($args != x=1) {{ return 400; }}
            location {"/v2/" if workload.gateway else "/"} {{ {content} }}
            {"location / { return 404; }" if workload.gateway else ""}
        }}
        """,
        lua=workload.websocket or workload.body_size > 0,
    )

"""snippets.yaml says what becomes of each request. Phasegate must agree, with the snippet or
with the policies emitted for it, and so must real nginx.
"""

import socket

import pytest

from e2e.harness import manifests
from e2e.harness.backends import Echo
from e2e.harness.gateway import Gateway
from e2e.harness.nginx import running_nginx
from e2e.harness.processes import free_port
from e2e.harness.wire import Wire
from e2e.migration.emitting import EmittingGateway
from e2e.migration.snippet_cases import CASES, answer, ingress, observe, server_block

NGINX = """
load_module /usr/lib/nginx/modules/ngx_http_headers_more_filter_module.so;
daemon off; master_process off; pid nginx.pid; error_log error.log;
events {}
http {
  client_body_temp_path .; proxy_temp_path .; fastcgi_temp_path .; uwsgi_temp_path .;
  scgi_temp_path .; access_log off; root .; server_names_hash_bucket_size 128;
  types { text/plain txt; } default_type text/html; absolute_redirect off; proxy_http_version 1.1;
  set_real_ip_from 127.0.0.1; real_ip_header X-Forwarded-For;
  SERVERS
}
"""


@pytest.fixture(scope="module")
def application():
    with Echo(answer=answer) as backend:
        yield backend


def serve(kind, application, folder):
    objects = [manifests.service("web", application), *(ingress(n, application) for n in CASES)]
    return kind(folder, objects, arguments=["--trusted-proxy", "127.0.0.1/32"])


@pytest.fixture(scope="module")
def phasegate(application, tmp_path_factory):
    with serve(Gateway, application, tmp_path_factory.mktemp("gateway")) as gateway:
        yield gateway.wait_ready().connect


@pytest.fixture(scope="module")
def emitted(application, tmp_path_factory):
    with serve(EmittingGateway, application, tmp_path_factory.mktemp("emitted")) as gateway:
        assert gateway.converted >= sum("server-snippet" not in case for case in CASES.values())
        yield gateway.wait_ready().connect


@pytest.fixture(scope="module")
def nginx(application, tmp_path_factory):
    folder, port = tmp_path_factory.mktemp("nginx"), free_port()
    servers = "".join(server_block(name, port, application) for name in CASES)
    with running_nginx(folder, NGINX.replace("SERVERS", servers), port):
        yield lambda: Wire(socket.create_connection(("127.0.0.1", port)))


@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize(
    "server", ["phasegate", "emitted", pytest.param("nginx", marks=pytest.mark.debian)]
)
def test_a_snippet_has_its_effect(request, server, name):
    connect, observed = request.getfixturevalue(server), {}
    for asked in CASES[name]["requests"]:
        with connect() as wire:
            observed[asked] = observe(wire, name, asked)
    assert observed == CASES[name]["requests"]

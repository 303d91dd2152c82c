"""`throttle` beside nginx's limit_req.

nginx notes when it saw each request, on its own clock. Those arrivals are then replayed in
virtual time, so the comparison is exact however busy the machine is.
"""

import random
import re
import socket
import time
from contextlib import ExitStack

import pytest

from e2e.harness.nginx import running_nginx
from e2e.harness.processes import free_port
from e2e.limits.simulation import simulate

pytestmark = pytest.mark.debian

CONFIGURATION = """
load_module /usr/lib/nginx/modules/ndk_http_module.so;
load_module /usr/lib/nginx/modules/ngx_http_lua_module.so;
daemon off; master_process off; pid nginx.pid; error_log error.log warn;
events {}
http {
  client_body_temp_path .; proxy_temp_path .; fastcgi_temp_path .; uwsgi_temp_path .;
  scgi_temp_path .;
  log_format seen '$arg_n $arrived $limit_req_status';
  access_log access.log seen;
  limit_req_zone $server_port zone=all:1m rate=50r/s;
  server {
    listen 127.0.0.1:PORT;
    location / {
      set_by_lua_block $arrived { return require("resty.core.time").monotonic_msec() }
      limit_req zone=all burst=2 MODE;
      empty_gif;
    }
  }
}
"""


def ask_nginx(folder, mode):
    """For each request in nginx's order: its arrival, and its delay or None if it was refused."""
    port, chance = free_port(), random.Random(0)
    text = CONFIGURATION.replace("PORT", str(port)).replace("MODE", mode)
    with running_nginx(folder, text, port) as nginx, ExitStack() as stack:
        for number in range(150):
            client = stack.enter_context(socket.create_connection(("127.0.0.1", port)))
            client.sendall(b"GET /?n=%d HTTP/1.0\r\n\r\n" % number)
            time.sleep(chance.choice([0, 0, 0, 0.003, 0.01, 0.02, 0.07]))
        log = folder / "access.log"
        nginx.wait_until(lambda: log.read_text().count("\n") == 150, "every answer")
    delayed = re.findall(
        r"delaying request, excess: ([\d.]+).*n=(\d+)", (folder / "error.log").read_text()
    )
    delays = {number: float(excess) / 50 for excess, number in delayed}
    return [
        (int(arrived) / 1000, None if status == "REJECTED" else delays.get(number, 0))
        for number, arrived, status in map(str.split, log.read_text().splitlines())
    ]


def in_order(outcomes):
    return sorted(outcomes, key=lambda each: (each[0], 1 if each[1] is None else each[1]))


@pytest.mark.parametrize("delay", [True, False])
def test_throttle_admits_delays_and_refuses_as_limit_req_does(server_or_none, tmp_path, delay):
    expected = in_order(ask_nginx(tmp_path, "" if delay else "nodelay"))
    start = expected[0][0]
    arrivals = [(time - start, index % 8, "key") for index, (time, _) in enumerate(expected)]
    step = {"throttle": {"rate": 50, "burst": 2, "delay": delay}}
    decisions = simulate(server_or_none, lambda run: run.play(step, arrivals), round_trip=0)
    actual = in_order(
        (each.arrived, each.decided - each.arrived if each.admitted else None) for each in decisions
    )
    delays = [delay for _, delay in expected]
    assert None in delays and any(delays) == delay
    assert [delay for _, delay in actual] == pytest.approx(delays, abs=0.0011)

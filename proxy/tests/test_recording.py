"""What the access log, the counts and the spans say of requests served in memory."""

import json
import random
import re
import time
from datetime import datetime
from itertools import accumulate

import pytest
from memory_proxy import HOST, OK, app
from msgspec.structs import replace

from e2e.harness import manifests
from e2e.harness.wire import head
from phasegate_proxy.telemetry import traffic
from phasegate_proxy.telemetry.access_log import json_lines
from phasegate_proxy.telemetry.log_formats import formatter
from phasegate_proxy.telemetry.recorder import Recorder

SECRETS = (
    "Authorization: Bearer hunter-1",
    "Cookie: theme=hunter-2; id=hunter-3",
    "X-Api-Key: hunter-4",
    "Referer: https://example.com/back?t=hunter-5",
)
SECRET_TARGET = "/x?page=2&access_token=hunter-6&code=hunter-7"
UNAVAILABLE = head("HTTP/1.1 503 Busy", "Content-Length: 0")


def lines(proxy):
    return [json.loads(line) for line in json_lines(proxy.logged).splitlines()]


def tally(proxy):
    traffic.count(proxy.logged)
    (only,) = proxy.configuration.tallies.take()
    return only


def retry_once(start):
    retries = {"proxy": {"retries": {"attempts": 2, "statuses": [503]}}}
    proxy = start(app(manifests.policy(content=retries), ports=(80, 81)))
    proxy.connect().send(head("GET /x?y=1 HTTP/1.1", HOST))
    labels = []
    for answer in (UNAVAILABLE, OK):
        backend = proxy.asked()
        backend.take()
        backend.send(answer)
        labels.append(f"192.0.2.1:{backend.port}")
    return proxy, labels


def test_a_line(proxy):
    proxy.fetch("/caf%C3%A9?q=1", 'User-Agent: a"b\\', "X-Request-ID: one")
    (line,) = lines(proxy)
    assert abs(datetime.fromisoformat(line.pop("time")).timestamp() - time.time()) < 60
    assert line.pop("micros") > 0
    assert line == {
        "id": "one",
        "client": "198.51.100.7",
        "scheme": "http",
        "protocol": "HTTP/1.1",
        "method": "GET",
        "host": manifests.HOST,
        "path": "/café",
        "status": 200,
        "bytes": 2,
        "ingress": "demo/app",
        "location": "/",
        "agent": 'a"b\\',
        "upstream": "192.0.2.1:80",
        "attempts": 1,
    }


def test_a_refusal_names_its_step(start):
    proxy = start(app(manifests.policy(access=[{"name": "shut", "require": "false"}])))
    proxy.fetch()
    assert lines(proxy)[0]["refused_by"] == "demo/app/access/shut"
    counted = tally(proxy)
    assert (counted.refusals, counted.unanswered, counted.mishaps) == (
        {"demo/app/access/shut": 1},
        1,
        {},
    )


def test_a_closed_location_says_so(start):
    proxy = start(app(manifests.policy(access=[{"require": "nonsense("}])))
    assert proxy.fetch().status == 503
    assert lines(proxy)[0]["error"] == "the location is closed"
    assert tally(proxy).mishaps == {}


def test_a_client_that_leaves_during_a_step_is_no_try_at_a_backend(start):
    hook = manifests.scripts(hook="async def access(ctx): await ctx.sleep(3600)")
    proxy = start(app(hook, manifests.policy(access=[{"script": {"name": "hook"}}])))
    proxy.connect().send(head("GET / HTTP/1.1", HOST)).leave()
    counted = tally(proxy)
    assert (counted.statuses, counted.unanswered) == ({499: 1}, 1)
    assert not any(counted.mishaps.values())


def test_each_attempt_is_told(start):
    proxy, (first, second) = retry_once(start)
    (line,) = lines(proxy)
    assert (line["retried"], line["upstream"]) == ([f"{first}: answered 503"], second)
    counted = tally(proxy)
    assert (counted.unanswered, counted.mishaps) == (0, {"retried": 1})


@pytest.mark.parametrize("mishap", ["failed", "timeout", "abandoned", "unavailable"])
def test_upstream_results(start, mishap):
    proxy = start(app(ports=() if mishap == "unavailable" else (80,)))
    client = proxy.connect().send(head("POST / HTTP/1.1", HOST))
    if mishap == "failed":
        proxy.asked().leave()
    elif mishap == "timeout":
        proxy.pass_time(61)
    client.leave()
    counted = tally(proxy)
    assert (counted.unanswered, counted.mishaps) == (1, {mishap: 1})


def test_durations_reach_their_buckets(proxy):
    proxy.fetch()
    draw = random.Random(0)
    durations = [*traffic.BUCKETS, *(10 ** draw.uniform(-4, 3) for _ in range(500))]
    proxy.logged[:] = [replace(proxy.logged[0], started=0.0, ended=each) for each in durations]
    counted = tally(proxy)
    expected = [sum(each <= bound for each in durations) for bound in (*traffic.BUCKETS, 1e9)]
    assert list(accumulate(counted.durations)) == expected
    assert (counted.statuses, counted.seconds) == ({200: 512}, pytest.approx(sum(durations)))
    assert not list(proxy.configuration.tallies.take())


def test_a_tunnel_is_no_latency(proxy):
    upgrade = ("Connection: Upgrade", "Upgrade: websocket")
    client = proxy.connect().send(head("GET / HTTP/1.1", HOST, *upgrade))
    proxy.asked().send(head("HTTP/1.1 101 Switching Protocols", *upgrade))
    client.leave()
    counted = tally(proxy)
    assert (counted.statuses, sum(counted.durations)) == ({101: 1}, 0)


@pytest.mark.parametrize(
    "layout",
    ["json", "nginx", "$request_uri $args $http_authorization $http_cookie $http_x_api_key"],
)
def test_no_format_and_no_field_holds_a_credential(start, layout):
    wanted = ["request.headers", "request.query", "request.cookies", "request.target", "vars"]
    wanted += ["request.headers.authorization.substring(9)", "response.headers"]
    copy = {"X-Copy": "{{ request.headers.authorization }}"}
    policy = manifests.policy(
        rewrite=[{"set": {"a": "request.query.access_token"}}, {"headers": {"set": copy}}],
        log=[{"fields": {f"f{number}": source for number, source in enumerate(wanted)}}],
    )
    proxy = start(app(policy))
    answer = head("HTTP/1.1 204 No Content", "Set-Cookie: id=hunter-8")
    proxy.fetch(SECRET_TARGET, *SECRETS, "X-Author: me", answer=answer)
    assert b"nter-" not in formatter(layout)(proxy.logged)
    fields = lines(proxy)[0]["fields"]
    assert (fields["f0"]["x-author"], fields["f1"]["page"]) == ("me", "2")


def test_the_last_of_sample_and_silence_decides(start):
    tenant = [{"silence": True}, {"when": "response.status >= 500", "silence": False}]
    audited = [{"when": "request.under('/admin')", "sample": {"percent": 100}}]
    proxy = start(app(manifests.policy(log=tenant), manifests.platform_policy(log=audited)))
    proxy.fetch("/quiet")
    proxy.fetch("/broken", answer=UNAVAILABLE)
    proxy.fetch("/admin")
    assert [line["path"] for line in lines(proxy)] == ["/broken", "/admin"]
    assert len(formatter("nginx")(proxy.logged).splitlines()) == 2
    assert sum(tally(proxy).statuses.values()) == 3


def test_sampling(start):
    policy = manifests.policy(content={"respond": {}}, log=[{"sample": {"percent": 25}}])
    proxy = start(app(policy))
    proxy.connect().send(head("GET / HTTP/1.1", HOST) * 1000)
    assert len(proxy.logged) == 1000
    assert 160 < len(lines(proxy)) < 340  # over six standard deviations


def test_a_field_with_no_json_form_costs_one_line(proxy):
    sent = []
    recorder = Recorder(type("Channel", (), {"unsent_bytes": 0, "send": sent.append}))
    for path in ("/a", "/b", "/c"):
        proxy.fetch(path)
        recorder.record(proxy.logged[-1])
    proxy.logged[1].log_fields = {"text": "\ud800"}
    recorder.flush()
    assert [json.loads(line)["path"] for line in sent[0].lines.splitlines()] == ["/a", "/c"]
    assert next(recorder.samples()).value == 1


def test_ingress_nginx_format(proxy):
    request = ("Referer: http://a.test/", 'User-Agent: a"\xe9', "X-Request-ID: one")
    proxy.fetch("/x?y=1", *request)
    proxy.connect().send(b"nonsense\r\n\r\n")
    served, refused = formatter("nginx")(proxy.logged).decode().splitlines()
    size = len(head("GET /x?y=1 HTTP/1.1", HOST, *request))
    assert re.sub(r"\d+\.\d{3}(?= )|\d\d/\w{3}/\d{4}(:\d\d){3}", "T", served) == (
        '198.51.100.7 - - [T +0000] "GET /x HTTP/1.1" 200 2 "http://a.test/" "a\\x22\\xE9" '
        f"{size} T [demo-web-80] [] 192.0.2.1:80 2 T 200 one"
    )
    assert re.search(r'\] "-" 400 \d+ "-" "-" \d+ [\d.]+ \[-\] \[\] - - - - \w{32}$', refused)


def test_nginx_variables_list_each_attempt(start):
    proxy, (first, second) = retry_once(start)
    line = formatter("$upstream_addr | $upstream_status | ${service_name}%")(proxy.logged)
    assert line.decode() == f"{first}, {second} | 503, 200 | web%\n"


def test_a_format_that_is_json_stays_json(proxy):
    proxy.fetch("/", 'X-Note: "}\\')
    layout = '{"note": "$http_x_note", "absent": "$http_x_none", "status": $status}'
    line = json.loads(formatter(layout)(proxy.logged))
    assert line == {"note": '"}\\', "absent": "", "status": 200}


@pytest.mark.parametrize(("layout", "cause"), [("text", "not json"), ("$nope", r"variable \$nope")])
def test_a_bad_format_is_refused(layout, cause):
    with pytest.raises(ValueError, match=cause):
        formatter(layout)

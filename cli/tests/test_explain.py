import json

import pytest
from in_process import phasegate

from e2e.harness import credentials
from e2e.harness import manifests as m
from e2e.harness.backends import Scripted
from phasegate_core import switches

URL = f"http://{m.HOST}"
POD = type("Pod", (), {"host": "192.0.2.1", "port": 8000})
APP = [m.ingress(), m.service("web", POD)]


@pytest.fixture
def run(tmp_path):
    def run(objects, *arguments, **options):
        (file := tmp_path / "all.yaml").write_text(m.to_yaml(objects))
        return phasegate("explain", "-f", file, *arguments, **options)

    return run


@pytest.fixture
def explain(run):
    return lambda objects, *arguments: json.loads(run(objects, *arguments, "-o", "json").stdout)


def verdicts(explanation):
    return [(step["name"] or step["kind"], step["verdict"]) for step in explanation["steps"]]


def test_each_step_has_its_source_verdict_and_changes(explain):
    policy = m.policy(
        rewrite=[{"path": {"prefix": "/v1", "to": "/v2"}}],
        access=[
            {"name": "posts", "when": "request.method == 'POST'", "require": "false"},
            {"name": "open", "require": "true"},
            {"name": "shut", "require": "false", "onDeny": {"status": 404}},
            {"name": "late", "require": "true"},
        ],
        response=[{"headers": {"set": {"X-Seen": "yes"}}}],
    )
    gated = m.policy("gated", when="false", rewrite=[{"set": {"a": "1"}}])
    said = explain([APP, policy, gated], f"{URL}/v1/x")
    assert verdicts(said) == [
        ("path", "changed"),
        ("set", "skipped"),
        ("posts", "skipped"),
        ("open", "passed"),
        ("shut", "refused"),
        ("late", "notReached"),
        ("headers", "changed"),
    ]
    path, assignment = said["steps"][:2]
    assert path["source"] == "GatewayPolicy demo/app"
    assert path["changes"] == [{"subject": "path", "before": "/v1/x", "after": "/v2/x"}]
    assert assignment["reason"] == "the policy's `when` is not true: false"
    assert (said["status"], said["refusedBy"]) == (404, "demo/app/access/shut")
    assert said["upstream"] is None


def test_each_rule_that_lost_says_why(explain):
    objects = [
        m.ingress("a", paths=dict.fromkeys(["/", "/api", "/ap", "/API", "/z"], "web")),
        m.ingress("b", paths={"/api/x/": "web"}, path_type="Exact"),
        m.ingress("c", "*.example.com", {"/api/x": "web"}),
        m.ingress("d", None, {"/api": "web"}, namespace="other"),
        m.ingress("e", paths={"/api": "second"}),
    ]
    said = explain(objects, f"{URL}/api/x")
    assert (said["location"]["ingress"], said["location"]["path"]) == ("demo/a", "/api")
    assert {(rule["ingress"], rule["path"]): rule["reason"] for rule in said["lost"]} == {
        ("demo/a", "/"): "it matches, but /api is longer",
        ("demo/a", "/ap"): "a prefix matches only whole segments",
        ("demo/a", "/API"): "letter case counts",
        ("demo/a", "/z"): "the path differs",
        ("demo/b", "/api/x/"): "a final slash counts in an exact path",
        ("demo/c", "/api/x"): f"it matches, but the host {m.HOST} is more specific",
        ("other/d", "/api"): f"its namespace, other, does not own {m.HOST}",
    }
    conflicts = [p["object"] for p in said["problems"] if "already serves" in p["message"]]
    assert conflicts == ["Ingress demo/e"]


def test_a_crowded_host_lists_the_closest_rules(explain):
    paths = {f"/p{number}": "web" for number in range(1000)}
    said = explain([m.ingress(paths=paths)], f"{URL}/p9999")
    assert (said["status"], said["location"]) == (404, None)
    assert said["lost"][0]["path"] == "/p999"
    assert len(said["lost"]) + said["unlistedRules"] == 1000


def test_it_calls_neither_backend_nor_mirror(explain):
    with Scripted() as backend:
        mirror = {"proxy": {"mirror": {"service": {"name": "web", "port": 80}}}}
        said = explain([m.ingress(), m.service("web", backend), m.policy(content=mirror)], URL)
        assert said["upstream"]["endpoints"] == [backend.address]
        assert verdicts(said) == [("proxy", "passed")]
        assert not backend.has_caller


def test_an_assumption_keeps_the_claims_that_were_verified(run):
    issuer = credentials.TokenIssuer()
    steps = [
        {"jwt": {"secretRef": {"name": "keys", "key": "pem"}}},
        {"externalAuth": {"url": "http://auth.test/"}},
        {"require": "claims.sub == 'alice'"},
    ]
    objects = [APP, m.secret("keys", {"pem": issuer.public_pem}), m.policy(access=steps)]
    token = f"-HAuthorization: Bearer {issuer.token()}"
    assert run(objects, URL, token, "--assume={}", "--expect-status=200").exit_code == 0


def test_a_status_that_is_in_doubt_passes_no_test_unless_assumed(run, explain):
    outside = {"name": "outside", "externalAuth": {"url": "http://auth.test/"}}
    objects = [APP, m.policy(access=[outside, {"require": "claims.role == 'admin'"}])]
    said = explain(objects, URL)
    assert verdicts(said) == [("outside", "notEvaluated"), ("require", "notEvaluated")]
    assert not said["certain"]
    unsure = run(objects, URL, "--expect-status", "403")
    assert unsure.exit_code == 1
    assert "depends on demo/app/access/outside" in unsure.stderr
    assert run(objects, URL, "--expect-status=403", "--assume={}").exit_code == 0
    assert run(objects, URL, "--expect-status=200", '--assume={"role": "admin"}').exit_code == 0


def test_what_calls_out_or_runs_code_is_marked_and_left_alone(explain, tmp_path):
    script = f"open({str(tmp_path / 'ran')!r}, 'w')\ndef access(ctx): pass"
    token = credentials.TokenIssuer().token(iss="id", aud="api")
    with Scripted() as outside:
        steps = [
            {
                "jwt": {
                    "jwksUrl": f"http://{outside.address}/keys",
                    "issuer": "id",
                    "audiences": ["api"],
                }
            },
            {"externalAuth": {"url": f"http://{outside.address}/check?key=hunter"}},
            {"script": {"name": "audit"}},
        ]
        objects = [APP, m.scripts(audit=script), m.policy(access=steps)]
        said = explain(objects, URL, "-H", f"Authorization: Bearer {token}")
        assert not outside.has_caller
    assert [step["verdict"] for step in said["steps"]] == ["notEvaluated"] * 3
    assert said["steps"][1]["reason"] == f"it would call http://{outside.address}/check"
    assert not (tmp_path / "ran").exists()
    without_token = explain(objects, URL)
    assert (without_token["status"], without_token["certain"]) == (401, True)


def test_an_expression_with_no_value_says_what_it_lacks(explain):
    policy = m.policy(
        rewrite=[{"when": "vars.beta", "set": {"a": "1"}}],
        access=[{"when": "vars.beta", "require": "claims.admin"}],
    )
    assert [step["reason"] for step in explain([APP, policy], URL)["steps"]] == [
        "`when` has no value (vars has no 'beta'): vars.beta",
        "it has no value (claims has no 'admin'): claims.admin; "
        "it ran because its `when` has no value (vars has no 'beta')",
    ]


def test_annotations_are_steps_of_their_ingress_and_an_error_page_keeps_the_status(explain):
    values = {
        "enable-cors": "true",
        "whitelist-source-range": "10.0.0.0/8",
        "custom-http-errors": "403",
        "default-backend": "web",
    }
    annotations = {f"nginx.ingress.kubernetes.io/{name}": value for name, value in values.items()}
    objects = [m.ingress(annotations=annotations), m.service("web", POD)]
    said = explain(objects, URL, "-H", "Origin: https://a.test")
    assert verdicts(said) == [("cors", "changed"), ("ip", "refused"), ("proxy", "notReached")]
    assert {step["source"] for step in said["steps"]} == {"Ingress demo/app"}
    assert said["status"] == 403


def test_a_limit_names_its_key(explain):
    limit = {"rateLimit": {"requests": 5, "per": "1m", "key": "request.query.user"}}

    def reason(query):
        return explain([APP, m.policy(access=[limit])], URL + query)["steps"][0]["reason"]

    assert reason("?user=bob") == "request.query.user is bob"
    assert "all such requests share one counter" in reason("")


def test_switches_count(explain):
    metadata = {
        "name": "phasegate-dict-flags",
        "namespace": "phasegate",
        "labels": {switches.LABEL: "true"},
    }
    flags = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata}
    policy = m.platform_policy(access=[{"require": "!switch('flags', 'shut')"}])
    assert explain([APP, policy], URL)["status"] == 200
    assert explain([APP, policy, flags | {"data": {"shut": "true"}}], URL)["status"] == 403


@pytest.mark.parametrize(("weight", "likeliest"), [(20, "web"), (80, "next")])
def test_a_split_shows_its_likeliest_backend(explain, weight, likeliest):
    split = [{"service": {"name": "next", "port": 80}, "weight": weight}]
    objects = [APP, m.service("next", POD), m.policy(content={"proxy": {"split": split}})]
    for _ in range(5):
        said = explain(objects, URL)
        assert said["upstream"]["service"] == f"demo/{likeliest}:80"
    assert f"By chance, {weight}% of such requests go to demo/next:80." in said["assumptions"]


def test_expect_status_makes_it_a_test(run):
    objects = [APP, m.policy(access=[{"require": "client.inCidr('10.0.0.0/8')"}])]
    assert run(objects, URL, "--client", "10.1.2.3", "--expect-status", "200").exit_code == 0
    failed = run(objects, URL, "--expect-status", "200")
    assert failed.exit_code == 1
    assert "expected 200, but the client would get 403" in failed.stderr
    assert "not true: client.inCidr('10.0.0.0/8')" in failed.stdout


def test_a_service_is_taken_to_have_pods_unless_the_files_say_otherwise(explain):
    service, unready = m.service("web")[0], m.endpoint_slice("web", POD, ready=False)
    service["spec"]["selector"] = {"app": "web"}
    assumed = explain([m.ingress(), service], URL)
    assert (assumed["status"], assumed["upstream"]["endpoints"]) == (200, [])
    assert explain([m.ingress(), service, unready], URL)["status"] == 503
    assert "Service demo/web:80 was not found." in explain([m.ingress()], URL)["assumptions"]
    given = explain([m.ingress()], URL, "--backend", "web=shop.test:81")
    assert given["upstream"]["endpoints"] == ["shop.test:81"]


def test_the_scheme_counts(explain):
    certificate = credentials.authority().issue(m.HOST)
    objects = [m.ingress(tls="tls"), m.tls_secret("tls", certificate), m.service("web", POD)]
    assert explain(objects, URL)["status"] == 308
    secure = explain(objects, f"https://{m.HOST}")
    assert ["X-Forwarded-Proto", "https"] in secure["upstream"]["headers"]


@pytest.mark.parametrize("output", ["text", "json"])
def test_credentials_are_hidden_wherever_they_are_copied(run, output):
    copies = {"X-A": "{{ request.headers.authorization }}", "X-B": "{{ request.cookies.id }}"}
    policy = m.policy(rewrite=[{"headers": {"set": copies}}, {"set": {"q": "request.query"}}])
    headers = ["-H", "Authorization: Bearer hunter-1", "-H", "Cookie: id=hunter-2"]
    result = run([APP, policy], f"{URL}/?page=7&api_key=hunter-3", *headers, "-o", output)
    assert "page=7" in result.stdout
    assert "hunter" not in result.stdout


def test_colour_needs_a_terminal_and_no_objection(run):
    assert "\x1b" not in run(APP, URL).stdout
    assert "\x1b[32m" in run(APP, URL, color=True).stdout
    assert "\x1b" not in run(APP, URL, color=True, env={"NO_COLOR": "1"}).stdout


def test_text_from_manifests_cannot_steer_the_terminal(run):
    policy = m.policy(access=[{"name": "a\x1b[2Jb", "require": "false"}])
    assert "\x1b[2J" not in run([APP, policy], URL, color=True).stdout


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        (["ftp://a.test/"], "URL"),
        (["http://a.test/a b"], "URL"),
        ([URL, "-H", "no colon"], "--header"),
        ([URL, "-X", "G T"], "--request"),
        ([URL, "--client", "me"], "--client"),
        ([URL, "--assume", "[]"], "--assume"),
    ],
)
def test_bad_input_names_its_option(run, arguments, named):
    result = run(APP, *arguments)
    assert result.exit_code == 2
    assert named in result.stderr


def test_unreadable_files_explain_nothing(run):
    result = run("a: [", URL)
    assert (result.exit_code, result.stdout) == (1, "")
    assert "all.yaml" in result.stderr

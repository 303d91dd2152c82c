import json
from pathlib import Path

import pytest
from in_process import phasegate

from e2e.harness import credentials, manifests

EXAMPLE = Path(__file__).parents[2] / "examples/gateway.yaml"
KEY = "a-shared-secret-of-at-least-32-bytes"
SECRET = f"""
apiVersion: v1
kind: Secret
metadata: {{name: jwt-keys, namespace: shop}}
stringData: {{public.pem: {KEY}}}
"""


def test_missing_references_are_warnings():
    result = phasegate("check", EXAMPLE)
    assert result.exit_code == 0
    assert "Secret shop/jwt-keys was not found" in result.output
    assert "Checked 1 Ingress and 1 policy: 0 errors" in result.output


def test_a_mistake_names_file_object_and_field(tmp_path):
    file = tmp_path / "gateway.yaml"
    file.write_text(EXAMPLE.read_text().replace("burst", "brust"))
    result = phasegate("check", tmp_path)
    assert result.exit_code == 1
    place = f"{file}: GatewayPolicy shop/api: spec.access[0].throttle.brust"
    assert f"error: {place}: unknown field; did you mean burst?" in result.output


@pytest.mark.parametrize(
    ("stdin", "message"),
    [
        ("", "no manifests in -"),
        (SECRET.replace("stringData", "data"), "data.public.pem: is not base64"),
        (SECRET.replace(KEY, "short") + "---\n" + EXAMPLE.read_text(), "at least 32 bytes"),
        ("a: [", "standard input: line 2"),
        (b"# caf\xe9", "line 1: is not UTF-8"),
    ],
    ids=range(5),
)
def test_errors_on_standard_input(stdin, message):
    result = phasegate("check", "-", stdin=stdin)
    assert result.exit_code == 1 and message in result.output and KEY not in result.output


def test_the_last_of_two_definitions_wins_with_a_warning():
    edited = EXAMPLE.read_text().replace("api.example", "new.example")
    result = phasegate("render", EXAMPLE, "-", stdin=edited)
    assert "new.example.com" in result.stdout and "api.example.com" not in result.stdout
    assert f"Ingress shop/shop: replaces the one of the same name in {EXAMPLE}" in result.stderr


@pytest.mark.parametrize("output", ["text", "json"])
def test_render_shows_steps_and_no_secret(output):
    tls = manifests.tls_secret("tls", credentials.authority().issue(manifests.HOST))
    stdin = manifests.to_yaml(SECRET, tls, manifests.ingress(tls="tls"))
    result = phasegate("render", EXAMPLE, "-", "-o", output, stdin=stdin)
    assert result.exit_code == 0 and "admins-only" in result.stdout
    assert KEY not in result.output and "PRIVATE" not in result.output
    if output == "json":
        snapshot = json.loads(result.stdout)
        assert snapshot["policies"]["shop/api"]["secrets"] == {"jwt-keys/public.pem": "<redacted>"}
        assert [each["key"] for each in snapshot["certificates"].values()] == ["<redacted>"]


@pytest.mark.parametrize("output", ["text", "json"])
@pytest.mark.parametrize(
    "command", [["render"], ["explain", manifests.HOST, "-f"]], ids=["render", "explain"]
)
def test_a_credential_written_into_a_header_is_not_shown(tmp_path, command, output):
    snippet = 'proxy_set_header Authorization "Bearer hush-1"; proxy_set_header X-Tier platinum;'
    annotations = {"nginx.ingress.kubernetes.io/configuration-snippet": snippet}
    policy = manifests.policy(rewrite=[{"query": {"set": {"api_key": "hush-2"}}}])
    file = tmp_path / "app.yaml"
    file.write_text(manifests.to_yaml(manifests.ingress(annotations=annotations), policy))
    shown = phasegate(*command, file, "-o", output).output
    assert "platinum" in shown and "REDACTED" in shown and "hush" not in shown

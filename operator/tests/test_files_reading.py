import json
from pathlib import Path

import pytest
import yaml

from phasegate_operator.files import ManifestError
from phasegate_operator.files.manifests import read_manifests
from phasegate_operator.files.syntax import parse
from phasegate_operator.render import ObjectKey, Renderer, Settings

EXAMPLE = (Path(__file__).parents[2] / "examples/gateway.yaml").read_text()
OBJECTS = list(yaml.safe_load_all(EXAMPLE))
LIST = {"apiVersion": "v1", "kind": "List", "items": OBJECTS}
UNRELATED = """
# Source: chart/templates/empty.yaml
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: a, labels: {app: a, app: b}}
---
apiVersion: serving.knative.dev/v1
kind: Service
metadata: {name: shop, namespace: shop}
---
{apiVersion: networking.internal.knative.dev/v1alpha1, kind: Ingress, metadata: {name: shop}}
---
{apiVersion: networking.gke.io/v1, kind: MultiClusterIngress, metadata: {name: shop}}
---
"""


@pytest.mark.parametrize(
    "content",
    [
        yaml.safe_dump(LIST).encode(),
        yaml.safe_dump_all(OBJECTS, default_flow_style=True).encode(),
        json.dumps(LIST, indent="\t").encode(),
        "\n".join(map(json.dumps, OBJECTS)).encode(),
        "\n---\n".join(map(json.dumps, OBJECTS)).encode(),
        f"---{UNRELATED}{EXAMPLE}---\n".encode(),
        EXAMPLE.replace("\n", "\r\n").encode("utf-8-sig"),
        EXAMPLE.encode("utf-16"),
    ],
    ids=["list", "flow", "json", "json-stream", "json-documents", "helm", "windows", "utf-16"],
)
def test_forms_of_the_same_manifests(content):
    assert [manifest for _, manifest in read_manifests(content)] == OBJECTS


def test_items_of_a_typed_list_take_its_kind():
    text = b"{apiVersion: networking.k8s.io/v1, kind: IngressList, items: [{metadata: {name: a}}]}"
    assert [key for key, _ in read_manifests(text)] == [ObjectKey("Ingress", "default", "a")]


def test_what_the_api_server_adds_changes_nothing():
    stored = yaml.safe_load(yaml.safe_dump(OBJECTS[0]))
    stored["status"] = {"loadBalancer": {}}
    stored["metadata"] |= {
        "creationTimestamp": None,
        "resourceVersion": "1",
        "selfLink": "",
        "finalizers": ["example.com/x"],
        "deletionTimestamp": "2026-01-01T00:00:00Z",
        "deletionGracePeriodSeconds": 0,
        "managedFields": [{"manager": "kubectl"}],
        "labels": None,
    }
    key = ObjectKey("Ingress", "shop", "shop")
    clean, listed = (Renderer(Settings()).render({key: each}, 0) for each in (OBJECTS[0], stored))
    assert clean == listed


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("[y, N, yes, Off, TRUE, 'no', nO]", [True, False, True, False, True, "no", "nO"]),
        (
            "[010, 0o10, 0x10, 1_000, 1e3, 10.0, 1.5, 09, -1]",
            [8, 8, 16, 1000, 1000, 10, 1.5, 9, -1],
        ),
        ("[1:30, 2026-01-01, 1.2.3, =, 10s, -]", ["1:30", "2026-01-01", "1.2.3", "=", "10s", "-"]),
        ("[~, null, !!str 1, !!binary aGk=]", [None, None, "1", "hi"]),
        ("{1: a, on: b, c: }", {"1": "a", "true": "b", "c": None}),
        ("[&a {p: 1, q: 1}, {q: 2, <<: *a}]", [{"p": 1, "q": 1}, {"p": 1, "q": 2}]),
        ('["\\ud83d\\ude00", 1.0]', ["\N{GRINNING FACE}", 1]),
    ],
)
def test_scalars_are_read_as_kubectl_reads_them(text, value):
    (document,) = parse(text.encode())
    assert json.dumps(document.value, sort_keys=True) == json.dumps(value, sort_keys=True)


BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(50))
TOWER = "a0: &a0 []\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}]\n" for n in range(500))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (EXAMPLE + "  access: []\n", "GatewayPolicy shop/api: line 37: 'access' is given twice"),
        (EXAMPLE.replace("---\n", ""), "put --- between two objects"),
        (EXAMPLE + "apiVersion: apps/v1\nkind: Deployment\n", "put --- between two objects"),
        (EXAMPLE.replace("v1alpha1", "v1"), "write `apiVersion: phasegate.dev/v1alpha1`"),
        (EXAMPLE.replace("phasegate.dev/v", "phasegate.io/v"), "phasegate.dev/v1alpha1"),
        (EXAMPLE.replace("GatewayPolicy", "Policy"), "`kind: GatewayPolicy`"),
        (EXAMPLE.replace("networking.k8s.io/v1", "extensions/v1beta1"), "networking.k8s.io/v1"),
        (EXAMPLE.replace("kind: Ingress\n", "kind: Ingres\n"), "`kind: Ingress`"),
        (EXAMPLE.replace("networking.k8s.io", "networking.k8.io"), "networking.k8s.io/v1`"),
        (EXAMPLE.replace("kind: Ingress\n", "kind: \uff29\uff4e\uff47ress\n"), "plain ASCII"),
        (EXAMPLE.replace("phasegate.dev/", "\uff50\uff48\uff41segate\u3002dev/"), "plain ASCII"),
        (EXAMPLE.replace("kind: GatewayPolicy\n", ""), "line 16: this document has no `kind`"),
        (EXAMPLE.replace("{name: api,", "{"), "GatewayPolicy: metadata.name: is required"),
        (EXAMPLE.replace("\"claims.role == 'admin'\"", "!claims.banned"), "put it in quotes"),
        (EXAMPLE.replace('"{{ claims.sub }}"', "{{ claims.sub }}"), "line 36: a key must be text"),
        (EXAMPLE.replace("api.example.com", "*.example.com"), "put it in quotes"),
        (EXAMPLE.replace("  rules:", "\trules:"), "not tabs"),
        (EXAMPLE.replace("namespace: shop", "namespace: Shop"), "lower-case"),
        (EXAMPLE.replace("apiVersion: ", "apiVersion:\xa0"), "no-break space"),
        (f"```yaml\n{EXAMPLE}```", "Markdown fence"),
        ('// saved by hand\n{\n  "kind": "List"}', "remove the comment"),
        ('{\n// a comment\n"kind": "List"}', "line 2, column 1: not valid JSON"),
        ("kind: List", "no `items`"),
        ("hello", "not a Kubernetes object"),
        ("a: \0", "line 1: control characters"),
        (BOMB, "aliases expand"),
        (f"a: &a {{? {'k' * 64_000} : 1}}\nb: [{'*a, ' * 2000}]", "aliases expand"),
        (TOWER, "nested more than"),
        ("&a [*a]", "names no anchor"),
        ("[" * 100_000, "nested more than"),
        ("a: " + "[" * 500, "nested more than"),
        ("a: " + "[" * 100_000, "nest"),
        ('{"a": "\\ud83d"}', "half a character"),
    ],
    ids=lambda value: "" if len(value) > 30 else None,
)
def test_what_cannot_be_read_says_why(text, message):
    with pytest.raises(ManifestError) as caught:
        read_manifests(text.encode())
    assert message in str(caught.value)

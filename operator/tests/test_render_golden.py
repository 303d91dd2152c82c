"""Each golden/NAME.yaml renders to golden/NAME.txt. UPDATE_GOLDEN=1 rewrites those."""

import os
from pathlib import Path

import pytest

from e2e.harness import credentials, manifests
from phasegate_operator.files import Library, scan
from phasegate_operator.render import Settings
from phasegate_operator.render.display import as_text

GOLDEN = Path(__file__).parent / "golden"
BACKENDS = dict.fromkeys(("web", "api", "solver", "solver-2"), (("192.0.2.1", 80),))


@pytest.fixture(scope="module")
def secrets(tmp_path_factory):
    root = credentials.authority()
    path = tmp_path_factory.mktemp("golden") / "secrets.yaml"
    objects = [
        manifests.tls_secret("app-tls", root.issue("a.example.com"), namespace="demo"),
        manifests.tls_secret("wild-tls", root.issue("*.example.com"), namespace="demo"),
        manifests.tls_secret("wild-tls", root.issue("*.example.com"), namespace="other"),
        manifests.secret("ca", {"ca.crt": root.pem}, "demo"),
        manifests.secret("other-ca", {"ca.crt": credentials.authority().pem}, "demo"),
    ]
    path.write_text(manifests.to_yaml(objects))
    return path


@pytest.mark.parametrize("case", sorted(GOLDEN.glob("*.yaml")), ids=lambda path: path.stem)
def test_golden(case, secrets):
    library = Library(Settings(ingress_class=None, backends=BACKENDS))
    loaded = library.load(scan([case, secrets]).files)
    assert not loaded.unreadable
    findings = "".join(f"{finding.severity}: {finding}\n" for finding in loaded.findings)
    text = f"{as_text(loaded.update)}\n\n{findings}".replace(f"{case}: ", "").rstrip() + "\n"
    if os.environ.get("UPDATE_GOLDEN"):
        case.with_suffix(".txt").write_text(text)
    assert text == case.with_suffix(".txt").read_text()

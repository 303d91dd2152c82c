from pathlib import Path

import pytest

from phasegate_core.spec.crd import custom_resource_definition
from phasegate_operator.generate import COMMAND, generated_files

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize("path", generated_files())
def test_generated_file_is_current(path):
    is_current = (ROOT / path).read_text() == generated_files()[path]
    assert is_current, f"{path} is stale; run `{COMMAND}`"


def test_the_schema_describes_every_field_keeps_unknown_ones_and_sets_no_default():
    def visit(schema, path):
        assert "default" not in schema, path
        if "properties" in schema:
            assert schema["x-kubernetes-preserve-unknown-fields"], path
        for name, field in schema.get("properties", {}).items():
            assert field.get("description"), f"{path}.{name}"
            visit(field, f"{path}.{name}")
        for inner in ("items", "additionalProperties"):
            if inner in schema:
                visit(schema[inner], path)

    (version,) = custom_resource_definition()["spec"]["versions"]
    visit(version["schema"]["openAPIV3Schema"]["properties"]["spec"], "spec")

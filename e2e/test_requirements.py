"""The pinned requirements keep up with pyproject.toml. `make requirements` mends a failure."""

import re
import tomllib

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from e2e.harness.tools import REPOSITORY

PROJECT = tomllib.loads((REPOSITORY / "pyproject.toml").read_text())
RUNTIME = PROJECT["project"]["dependencies"]
BUILD = PROJECT["build-system"]["requires"]
DEV = [entry for entry in PROJECT["dependency-groups"]["dev"] if isinstance(entry, str)]


def pins(file):
    text = (REPOSITORY / "requirements" / file).read_text()
    assert "://" not in text, "a requirements file must work with any package index"
    return set(re.findall(r"^([\w.-]+)==(\S+)", text, re.MULTILINE))


@pytest.mark.parametrize(
    ("file", "declared"),
    [("runtime.txt", RUNTIME), ("build.txt", BUILD), ("dev.txt", RUNTIME + BUILD + DEV)],
)
def test_every_dependency_is_pinned(file, declared):
    pinned = pins(file)
    for wanted in map(Requirement, declared):
        versions = [version for name, version in pinned if name == canonicalize_name(wanted.name)]
        assert versions, f"{file} lacks {wanted}; run `make requirements`"
        assert all(version in wanted.specifier for version in versions), f"{file} is stale"


def test_the_image_gets_the_versions_that_are_tested():
    assert pins("runtime.txt") | pins("build.txt") <= pins("dev.txt")

import pytest
import yaml
from in_process import phasegate


@pytest.fixture
def run(tmp_path):
    return lambda command, *words: phasegate("dict", command, "-f", tmp_path, *words)


def test_values_are_typed_listed_and_deleted(run, tmp_path):
    for key, value in {"on": "true", "n": "-5", "zip": "01234", "s": '"true"', "j": "{a}"}.items():
        assert run("set", "--", "features", key, value).exit_code == 0
    assert (
        run("set", "features", "timed", "x", "--ttl", "1h").output == 'timed is "x" for 1:00:00\n'
    )
    assert run("delete", "features", "on").output == "on is unset\n"
    listed = [line.split()[:2] for line in run("get", "features").output.splitlines()]
    assert dict(listed) == {
        "n": "-5",
        "zip": '"01234"',
        "s": '"true"',
        "j": '"{a}"',
        "timed": '"x"',
    }
    assert run("get", "features", "zip").output == "01234\n"
    assert run("get", "features", "on").exit_code == 1
    assert phasegate("check", tmp_path).exit_code == 0


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (("../x", "k", "v"), "DICTIONARY"),
        (("d", "a b", "v"), "KEY"),
        (("d", "k", "v", "--ttl", "60"), "not a duration"),
        (("d", "k", "v", "--ttl", "999999999d"), "at most"),
    ],
)
def test_bad_input_is_named_and_writes_nothing(run, tmp_path, words, cause):
    result = run("set", *words)
    assert result.exit_code == 2 and cause in result.output
    assert not list(tmp_path.iterdir())


def test_a_file_that_holds_anything_else_is_never_rewritten(run, tmp_path):
    run("set", "features", "a", "1")
    own = tmp_path / "phasegate-dict-features.yaml"
    other = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "other"}}
    text = f"{own.read_text()}---\n{yaml.safe_dump(other)}"
    own.write_text(text)
    assert "holds something other than" in run("set", "features", "b", "2").output
    mine = own.rename(tmp_path / "mine.yaml")
    assert "mine.yaml; edit it there" in run("set", "features", "b", "2").output
    assert run("get", "features", "a").output == "1\n"
    assert mine.read_text() == text and not own.exists()

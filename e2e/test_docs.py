"""Every link, command line and manifest in the manual is valid."""

import re
import shlex
import subprocess
import textwrap

import pytest
import typer
import yaml

from e2e.harness.processes import PHASEGATE
from e2e.harness.tools import REPOSITORY
from phasegate_cli.main import app
from phasegate_core.spec.policy import PolicySpec
from phasegate_core.spec.validation import Reading

PAGES = [*sorted(REPOSITORY.glob("*.md")), *sorted(REPOSITORY.glob("docs/*.md"))]
BLOCK = re.compile(r"^( *)```(\w*)\n(.*?)^\1```", re.MULTILINE | re.DOTALL)
TARGETS = {"targetRefs": [{"kind": "Ingress", "name": "app"}]}

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def blocks(page, *languages):
    return [text for _, language, text in BLOCK.findall(page.read_text()) if language in languages]


def prose(page):
    return BLOCK.sub("", page.read_text())


def anchors(page):
    titles = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", title.lower()).replace(" ", "-") for title in titles}


@each_page
def test_links_lead_somewhere(page):
    text = re.sub(r"`[^`\n]*`", "code", prose(page))
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", text):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


def test_the_readme_lists_every_page():
    readme = (REPOSITORY / "README.md").read_text()
    assert [page.name for page in REPOSITORY.glob("docs/*.md") if page.name not in readme] == []


@each_page
def test_commands_and_their_options_exist(page):
    script = "".join(blocks(page, "sh", "console")).replace("\\\n", " ")
    for line in re.findall(r"^(?:\$ )?(?:\.venv/bin/|kubectl )?phasegate (.*)", script, re.M):
        words = shlex.split(re.split(r" [|>&] ", line)[0], comments=True)
        command = typer.main.get_command(app)
        while hasattr(command, "commands") and not words[0].startswith("-"):
            command = command.commands[words.pop(0)]
        known = {name for each in command.params for name in (*each.opts, *each.secondary_opts)}
        given = {word.partition("=")[0] for word in words if re.match(r"--?\w", word)}
        assert given <= known | {"--help"}, line


@each_page
def test_policies_and_parts_of_them_are_valid(page):
    documents = [found for text in blocks(page, "yaml") for found in yaml.safe_load_all(text)]
    for document in documents:
        if isinstance(document, dict) and document.get("kind") == "GatewayPolicy":
            spec = document["spec"]
        elif isinstance(document, dict) and set(document) & set(
            PolicySpec.__struct_encode_fields__
        ):
            spec = TARGETS | document
        elif isinstance(document, list):
            spec = TARGETS | {"access": document}
        else:
            continue
        assert Reading(PolicySpec, spec).mistakes == [], document


@each_page
def test_python_compiles(page):
    for text in blocks(page, "python"):
        as_a_hook = "async def hook(ctx):\n" + textwrap.indent(text, "    ")
        assert compile(as_a_hook, page.name, "exec")


def test_the_readme_shows_what_explain_prints():
    (shown,) = blocks(REPOSITORY / "README.md", "console")
    line, _, output = shown.removeprefix("$ phasegate ").partition("\n")
    command = [*PHASEGATE, *shlex.split(line)]
    assert subprocess.check_output(command, cwd=REPOSITORY, text=True) == output

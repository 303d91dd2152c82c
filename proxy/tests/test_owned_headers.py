"""Whatever sets a request header replaces every copy of it, wherever that came from."""

import random

import pytest
from memory_proxy import app

from e2e.harness.manifests import policy, scripts

NAMES = ["X-A", "x_a", "X-B", "X-Real-IP", "X-Forwarded-Proto"]
SCRIPTS = scripts(
    known="def access(ctx): ctx.request.headers[ctx.params['name']] = ctx.params['value']",
    unknown="def access(ctx): ctx.request.headers[str(ctx.params['name'])] = ctx.params['value']",
)


def same(name):
    return name.lower().replace("_", "-")


def step(kind, name, value):
    match kind:
        case "remove":
            return {"headers": {"remove": [name]}}
        case "set" | "add":
            return {"headers": {kind: {name: value}}}
    return {"script": {"name": kind, "params": {"name": name, "value": value}}}


@pytest.mark.parametrize("seed", range(25))
def test_a_header_holds_what_the_last_step_to_replace_it_and_those_after_gave(start, seed):
    draw, steps, expected = random.Random(seed), [], {}
    for value in "123456":
        kind, name = draw.choice(["set", "add", "remove", "known", "unknown"]), draw.choice(NAMES)
        steps.append(step(kind, name, value))
        if kind != "add":
            expected[same(name)] = [] if kind == "remove" else [value]
        elif same(name) in expected:
            expected[same(name)].append(value)
    proxy = start(app(SCRIPTS, policy(access=steps)))
    sent = proxy.fetch("/", *(f"{name}: forged" for name in NAMES)).sent
    for name, values in expected.items():
        assert [value for other, value in sent.headers if same(other) == name] == values


def test_a_template_with_no_value_leaves_out_only_its_own_header(start):
    texts = {"X-1": "a", "X-2": "{{ claims.sub }}", "X-3": "b", "X-4": "{{ request.method }}"}
    changes = {"set": texts, "add": {"X-5": "c"}}
    sent = start(app(policy(rewrite=[{"headers": changes}]))).fetch().sent
    assert [sent.header(f"x-{number}") for number in "12345"] == ["a", None, "b", "GET", "c"]

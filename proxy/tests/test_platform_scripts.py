"""No edit of a script closes what a platform policy covers."""

import pytest
from memory_proxy import app

from e2e.harness.manifests import platform_policy, scripts

GOOD = "def access(ctx): return ctx.deny(418)"


def guarded(source):
    return app(scripts(hook=source), platform_policy(access=[{"script": {"name": "hook"}}]))


@pytest.mark.parametrize(
    "edit",
    [
        "access = None",
        "def access(ctx): pass\naccess = None",
        "def access(ctx): pass\ndel access",
        "def logged(hook): pass\n@logged\ndef access(ctx): pass",
        "if False:\n def access(ctx): pass",
    ],
)
def test_an_edit_that_leaves_no_hook_keeps_the_last_good_revision(start, edit):
    proxy = start(guarded(GOOD))
    proxy.apply(guarded(edit))
    assert proxy.fetch().status == 418
    proxy.apply(guarded(GOOD.replace("418", "402")))
    assert proxy.fetch().status == 402

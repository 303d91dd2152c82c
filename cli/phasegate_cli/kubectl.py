"""Completion for `kubectl phasegate`, which kubectl asks of `kubectl_complete-phasegate`."""

import os
import shlex
import sys
from contextlib import suppress

from phasegate_cli.main import app

_OFFER_FILES_IF_NOTHING = ":0"


def complete() -> None:
    words = ["phasegate", *sys.argv[1:]]
    os.environ["COMP_WORDS"], os.environ["COMP_CWORD"] = shlex.join(words), str(len(words) - 1)
    os.environ["_PHASEGATE_COMPLETE"] = "complete_bash"
    with suppress(SystemExit):
        app([], prog_name="phasegate")
    print(_OFFER_FILES_IF_NOTHING)

from importlib import import_module
from pathlib import Path

from phasegate_operator.render.nginx.table import ROWS


def test_every_annotation_that_the_page_counts_is_shown_by_a_request():
    files = Path(__file__).parent.glob("test_*.py")
    tests = (t for file in files for t in vars(import_module(f"e2e.nginx.{file.stem}")).values())
    shown = {name for test in tests for name in getattr(test, "shows", ())}
    assert shown == {name for name, row in ROWS.items() if row.support == "applied"}
    assert len({name for name in shown if not name.startswith("global-rate-limit")}) >= 115

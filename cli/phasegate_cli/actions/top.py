"""`phasegate top`: one sample of a running gateway's traffic, or a screen that follows it."""

import shutil
import sys
import time
from collections.abc import Iterable
from contextlib import suppress
from itertools import islice

from rich.live import Live
from rich.text import Text

from phasegate_cli.live.discovery import find_gateway
from phasegate_cli.live.link import Link, LiveError, reporting_errors
from phasegate_cli.options.common import Format
from phasegate_cli.options.target import Target
from phasegate_cli.views import terminal, top_view
from phasegate_cli.views.terminal import Line, Styled, as_text
from phasegate_core.inspection import Watch


def top(interval: float, once: bool, output: Format, target: Target) -> None:
    with reporting_errors():
        link = find_gateway(target)
        if output is Format.TEXT and not once and sys.stdout.isatty():
            with suppress(KeyboardInterrupt):
                _follow(target, link, interval)
            return
        frame = top_view.frame(link.ask(Watch(seconds=interval)), interval)
    if output is Format.JSON:
        terminal.print_json(frame)
    else:
        terminal.print_lines(top_view.lines(link.name, frame))


def _follow(target: Target, first: Link, seconds: float) -> None:
    """Until interrupted. It finds the gateway again after an error, as when the leader changes."""

    def show(view: Iterable[Line]) -> None:
        width, height = shutil.get_terminal_size()
        text = "\n".join(as_text(line, width) for line in islice(view, height))
        screen.update(Text.from_ansi(text, no_wrap=True), refresh=True)

    link: Link | None = first
    with Live(screen=True, auto_refresh=False) as screen:
        show([[f"Asking {first.name}. Ctrl-C ends."]])
        while True:
            due = time.monotonic() + seconds
            try:
                link = link or find_gateway(target)
                latest = top_view.frame(link.ask(Watch(seconds=seconds)), seconds)
                show(top_view.lines(link.name, latest, shutil.get_terminal_size().lines))
            except LiveError as error:
                link = None
                show([[Styled(str(error), "red")], ["Trying again. Ctrl-C ends."]])
            time.sleep(max(due - time.monotonic(), 0))

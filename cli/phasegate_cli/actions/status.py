"""`phasegate status`: the state of a running gateway."""

from phasegate_cli.live.discovery import find_gateway
from phasegate_cli.live.link import reporting_errors
from phasegate_cli.options.common import Format
from phasegate_cli.options.target import Target
from phasegate_cli.views import status_text, terminal
from phasegate_core.inspection import Survey


def status(output: Format, target: Target) -> None:
    with reporting_errors():
        link = find_gateway(target)
        report = link.ask(Survey())
    if output is Format.JSON:
        terminal.print_json(report)
    else:
        terminal.print_lines(status_text.lines(link.name, report))

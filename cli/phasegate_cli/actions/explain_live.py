"""Has a running proxy explain a request."""

from phasegate_cli.live.discovery import find_gateway
from phasegate_cli.live.link import reporting_errors
from phasegate_cli.options.target import Target
from phasegate_cli.views.terminal import fail
from phasegate_core.explanation import Explain, Explanation


def explain_live(question: Explain, target: Target) -> Explanation:
    with reporting_errors():
        link = find_gateway(target)
        report = link.ask(question)
    if not report.proxies:
        fail(f"no proxy is connected to {link.name}")
    proxy, answer = report.proxies.popitem()
    if not isinstance(answer, Explanation):
        fail(f"proxy {proxy} cannot explain it: {getattr(answer, 'message', answer)}")
    answer.keep_relevant(report.problems)
    lag = f", though {report.version} is out" if answer.version < report.version else ""
    answer.assumptions.append(f"Proxy {proxy} answered, with configuration {answer.version}{lag}.")
    return answer

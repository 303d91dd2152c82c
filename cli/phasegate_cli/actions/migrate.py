"""`phasegate migrate`: what changes when Phasegate replaces ingress-nginx."""

from pathlib import Path

from phasegate_cli.actions.manifests import read_objects
from phasegate_cli.actions.nginx_settings import nginx_settings
from phasegate_cli.options.common import Format
from phasegate_cli.options.nginx import NginxOptions
from phasegate_cli.views import assessment_text, emission_text, terminal
from phasegate_operator.migration import assessment, emission
from phasegate_operator.migration.estate import Estate
from phasegate_operator.render import Settings


def migrate(
    paths: list[Path],
    output: Format,
    only_class: str | None,
    namespace: str,
    nginx: NginxOptions,
    *,
    emit: bool,
) -> None:
    settings = Settings(namespace=namespace, nginx=nginx_settings(nginx))
    if paths:
        estate, is_complete = Estate(read_objects(paths), settings, only_class), False
    else:
        from phasegate_cli.actions.migrate_cluster import cluster_estate  # loads aiohttp

        estate, is_complete = cluster_estate(settings, only_class)
    if emit:
        emission_text.print_policies(emission.emit(estate), output)
        return
    report = assessment.assess(estate, is_complete=is_complete)
    if output is Format.JSON:
        terminal.print_json(report)
    else:
        terminal.print_lines(assessment_text.lines(report))

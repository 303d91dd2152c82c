"""`phasegate render`."""

from phasegate_cli.options.common import Format, IngressClass, Namespace, Output, Paths
from phasegate_cli.options.nginx import NginxOptions, with_nginx_options


@with_nginx_options
def render(
    paths: Paths,
    output: Output = Format.TEXT,
    ingress_class: IngressClass = None,
    namespace: Namespace = "phasegate",
    *,
    nginx: NginxOptions,
) -> None:
    """Print each location's pipeline. Secrets are redacted, and problems go to standard error."""
    from phasegate_cli.actions.render import render

    render(paths, output, ingress_class, namespace, nginx)

"""`phasegate check`."""

from phasegate_cli.options.common import IngressClass, Namespace, Paths
from phasegate_cli.options.nginx import NginxOptions, with_nginx_options


@with_nginx_options
def check(
    paths: Paths,
    ingress_class: IngressClass = None,
    namespace: Namespace = "phasegate",
    *,
    nginx: NginxOptions,
) -> None:
    """Check manifests. Exits 1 on any error; a reference to an absent object is a warning."""
    from phasegate_cli.actions.check import check

    check(paths, ingress_class, namespace, nginx)

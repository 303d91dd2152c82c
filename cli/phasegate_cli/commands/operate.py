"""`phasegate operator`."""

from phasegate_cli.options.groups import with_options
from phasegate_cli.options.nginx import NginxOptions, with_nginx_options
from phasegate_cli.options.operator import OperatorOptions


@with_options("options", OperatorOptions)
@with_nginx_options
def operate(options: OperatorOptions, nginx: NginxOptions) -> None:
    """Watch a cluster and feed its configuration to proxies. Honours KUBECONFIG."""
    from phasegate_cli.actions.operate import operate

    operate(options, nginx)

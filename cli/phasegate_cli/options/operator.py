"""The options of `operator`."""

from pathlib import Path
from typing import Annotated, NamedTuple

from phasegate_cli.options.values import option


class OperatorOptions(NamedTuple):
    namespace: Annotated[str, option("namespace", "The controller's own namespace.", "NS")] = (
        "phasegate"
    )
    name: Annotated[
        str, option("name", "The prefix of its Secrets, Lease, state and Services.", "NAME")
    ] = "phasegate"
    ingress_class: Annotated[str, option("ingress-class", "The class to serve.", "NAME")] = (
        "phasegate"
    )
    watch_namespace: Annotated[
        list[str] | None,
        option("watch-namespace", "Watch only these namespaces and its own. Repeatable.", "NS"),
    ] = None
    default_certificate: Annotated[
        str | None,
        option("default-certificate", "The TLS Secret for hosts that have none.", "NS/NAME"),
    ] = None
    publish_address: Annotated[
        list[str] | None,
        option("publish-address", "An address for Ingress statuses. Repeatable.", "ADDRESS"),
    ] = None
    shadow: Annotated[
        bool, option("shadow", "Serve, but write nothing to Ingresses and refuse no apply.")
    ] = False
    feed: Annotated[str, option("feed", "Where proxies connect.", "HOST:PORT")] = "127.0.0.1:9443"
    webhook: Annotated[
        str, option("webhook", "Where the admission webhook listens, or off.", "HOST:PORT")
    ] = "off"
    admin: Annotated[
        str, option("admin", "Where health and metrics are served, or off.", "HOST:PORT")
    ] = "127.0.0.1:9091"
    credentials: Annotated[
        Path | None,
        option("credentials", "Where to write the credentials for proxies outside pods.", "DIR"),
    ] = None

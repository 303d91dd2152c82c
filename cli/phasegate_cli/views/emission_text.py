"""The policies that replace annotations, as manifests to apply."""

import json
import shlex

import typer
import yaml

from phasegate_cli.options.common import Format
from phasegate_cli.views.terminal import as_text
from phasegate_operator.migration.emission import Emission


def print_policies(emission: Emission, output: Format) -> None:
    for key, why in emission.withheld.items():
        typer.echo(as_text([f"warning: {key} keeps its annotations: {why}"]), err=True)
    groups = [("Apply this before switching: it lets namespaces share hosts.", emission.grants)]
    for key, conversion in emission.conversions.items():
        edits = [f"{name}-" for name in conversion.removed]
        edits += (f"{name}={value}" for name, value in conversion.added.items())
        command = f"kubectl annotate --overwrite -n {key.namespace} ingress {key.name}"
        lines = " \\\n#     ".join((command, *map(shlex.quote, edits)))
        groups.append(
            (f"Once ingress-nginx is gone, apply this, then:\n#   {lines}", conversion.policies)
        )
    if output is Format.JSON:
        items = [policy for _, policies in groups for policy in policies.values()]
        typer.echo(json.dumps({"apiVersion": "v1", "kind": "List", "items": items}, indent=2))
        return
    for advice, policies in groups:
        if policies:
            # By way of JSON, so that a value that occurs twice does not become an alias.
            plain = json.loads(json.dumps(list(policies.values())))
            text = yaml.safe_dump_all(plain, sort_keys=False, width=2**16, allow_unicode=True)
            typer.echo(f"---\n# {advice}\n{text}", nl=False)

"""A gateway that serves what `phasegate migrate --emit` makes of its manifests."""

from e2e.harness import manifests
from e2e.harness.gateway import Gateway
from phasegate_operator.files.manifests import read_manifests
from phasegate_operator.migration.emission import changes_of, emit
from phasegate_operator.migration.estate import Estate
from phasegate_operator.render import NginxSettings, Settings


class EmittingGateway(Gateway):
    """Replaces annotations with emitted policies, so that any test of the former tests both."""

    def __init__(self, folder, *objects, arguments=(), **options):
        self._settings = Settings(nginx=NginxSettings(compat="--nginx-compat" in arguments))
        self.converted = 0
        super().__init__(folder, *objects, arguments=arguments, **options)

    def write(self, *objects):
        found = dict(read_manifests(manifests.to_yaml(objects).encode()))
        emission = emit(Estate(found, self._settings))
        self.converted += len(emission.conversions)
        super().write(*(found | changes_of(emission.conversions)).values())

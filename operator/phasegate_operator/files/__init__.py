"""Manifests in files, read as kubectl reads them. `source` serves them as they change."""

from phasegate_operator.files.contents import Contents
from phasegate_operator.files.finding import Finding
from phasegate_operator.files.library import Library, Loaded
from phasegate_operator.files.scanning import scan
from phasegate_operator.files.syntax import ManifestError

__all__ = ["Contents", "Finding", "Library", "Loaded", "ManifestError", "scan"]

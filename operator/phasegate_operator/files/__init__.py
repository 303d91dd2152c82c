"""Manifests in files: reading them as kubectl does, and serving them as they change."""

from phasegate_operator.files.library import Finding, Library, Loaded
from phasegate_operator.files.scanning import scan
from phasegate_operator.files.source import FileSource, parse_backends
from phasegate_operator.files.syntax import ManifestError

__all__ = ["FileSource", "Finding", "Library", "Loaded", "ManifestError", "parse_backends", "scan"]

"""Turns Kubernetes objects into the proxy's configuration, with no I/O and no clock of its own."""

from phasegate_operator.render.interface import (
    API_VERSIONS,
    Manifest,
    Memory,
    NginxSettings,
    ObjectKey,
    Problem,
    Rendered,
    Settings,
    Status,
)
from phasegate_operator.render.renderer import Renderer

__all__ = [
    "API_VERSIONS",
    "Manifest",
    "Memory",
    "NginxSettings",
    "ObjectKey",
    "Problem",
    "Rendered",
    "Renderer",
    "Settings",
    "Status",
]

"""The installed version of Phasegate."""

from functools import cache
from importlib.metadata import version


@cache
def release() -> str:
    return version("phasegate")

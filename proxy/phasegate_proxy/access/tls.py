"""Whom a step trusts when it calls a service."""

import ssl
from functools import lru_cache


@lru_cache(maxsize=256)  # the pool knows connections by their context
def trusting(authorities: bytes | None) -> ssl.SSLContext | None:
    """A context for these PEM certificates alone. None stands for the public authorities."""
    if authorities is None:
        return None
    return ssl.create_default_context(cadata=authorities.decode("ascii", "ignore"))

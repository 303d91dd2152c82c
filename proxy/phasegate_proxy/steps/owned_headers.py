"""The request headers that steps set.

The gateway takes these out of every request before the first step. So to replace one, a step
need search only what other steps have added, and not the client's tokens and cookies again.
"""

import re
from collections.abc import Callable, Collection

from phasegate_proxy import fields, forwarded
from phasegate_proxy.request import Request

_is_set_by_gateway = re.compile(rb"(?i)host|%b" % forwarded.NAMES).fullmatch


def owned_remover(names: Collection[bytes]) -> Callable[[Request], bytes]:
    """A function from a request to its headers without `names`.

    The names must be among the `owned_headers` of the step's context, except for Host.
    """
    remove = fields.remover(names)
    if any(map(_is_set_by_gateway, names)):
        return lambda request: remove(request.headers)

    def without(request: Request) -> bytes:
        block, first = request.headers, request.first_headers
        if block is first:
            return block
        return first + remove(block[len(first) :]) if block.startswith(first) else remove(block)

    return without

"""What scripts import: the types of their hooks' arguments, and the errors that they can catch.

from phasegate import AccessContext, Reply

def access(ctx: AccessContext) -> Reply | None: ...
"""

from phasegate_proxy.body import BodyError
from phasegate_proxy.request import Reply
from phasegate_proxy.scripts.calls import HttpReply
from phasegate_proxy.scripts.contexts import (
    AccessContext,
    ContentContext,
    Context,
    LogContext,
    ResponseContext,
    RewriteContext,
)
from phasegate_proxy.scripts.dictionaries import ClusterDict, SharedDict
from phasegate_proxy.scripts.errors import DictionaryError, HttpError, HttpTimeoutError, PhaseError
from phasegate_proxy.scripts.worker import Worker

__all__ = [
    "AccessContext",
    "BodyError",
    "ClusterDict",
    "ContentContext",
    "Context",
    "DictionaryError",
    "HttpError",
    "HttpReply",
    "HttpTimeoutError",
    "LogContext",
    "PhaseError",
    "Reply",
    "ResponseContext",
    "RewriteContext",
    "SharedDict",
    "Worker",
]

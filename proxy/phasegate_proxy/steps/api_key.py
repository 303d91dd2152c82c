"""Requires a known API key, and sets `claims` from its entry."""

from hashlib import sha256

from phasegate_core.credentials import read_api_keys
from phasegate_core.spec.access import ApiKey, CredentialSource
from phasegate_proxy.access.sources import SEVERAL, compile_remover, compile_sent_finder
from phasegate_proxy.memo import Memo
from phasegate_proxy.request import Reply, Request, refusal
from phasegate_proxy.steps.context import Action, StepContext

_HEADER = [CredentialSource(header="X-API-Key")]
_CHALLENGE = b"\r\nWWW-Authenticate: ApiKey"
_REFUSALS = {
    b"": refusal(401, "an API key is required", _CHALLENGE),
    SEVERAL: refusal(401, "the request has several API keys", _CHALLENGE),
}
_UNKNOWN = refusal(401, "the API key is not valid", _CHALLENGE)
_digests = Memo(lambda key: sha256(key).digest())


def build(settings: ApiKey, context: StepContext) -> Action:
    callers = read_api_keys(settings.secret_ref.values(context.secrets))
    find = compile_sent_finder(settings.sources or _HEADER)
    remove = None if settings.forward else compile_remover(settings.sources or _HEADER)

    def authenticate(request: Request) -> Reply | None:
        # As sent: a key that a policy adds for the backend must not let the client in.
        key = find(request)
        if key in _REFUSALS:
            return _REFUSALS[key]
        if not (claims := callers.get(_digests[key])):
            return _UNKNOWN
        request.claims = claims
        if remove:
            remove(request, key)
        return None

    return authenticate

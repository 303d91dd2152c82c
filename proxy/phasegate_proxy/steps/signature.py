"""Requires an HMAC of the request as the client sent it."""

import asyncio
import hashlib
import hmac
from binascii import a2b_base64, a2b_hex

from phasegate_core.credentials import Claims, read_signing_keys
from phasegate_core.spec.access import CredentialSource, Signature
from phasegate_core.spec.fields import seconds, size_in_bytes
from phasegate_proxy.access.sources import compile_sent_finder
from phasegate_proxy.body import KEPT_BYTES, BodyError, RequestBody
from phasegate_proxy.request import Reply, Request, refusal
from phasegate_proxy.steps.context import Action, Outcome, StepContext

MAX_WAITING_BYTES = 64 * 2**20
"""Of large bodies that a step is reading. Their senders are strangers until the last byte."""
_HASHED_PER_TURN = 256 * 2**10
_FROM_URL_SAFE = bytes.maketrans(b"-_", b"+/")


def _unauthorized(cause: str) -> Reply:
    return refusal(401, cause, b"\r\nWWW-Authenticate: HMAC")


_BUSY = refusal(503, "too many large bodies are waiting to be checked", b"\r\nRetry-After: 1")
_WRONG = _unauthorized("the signature is not valid")


def build(settings: Signature, context: StepContext) -> Action:
    callers = {
        name.encode(): (hmac.new(key, digestmod=settings.algorithm), claims)
        for name, (key, claims) in read_signing_keys(
            settings.secret_ref.values(context.secrets)
        ).items()
    }
    shared_key = (settings.secret_ref.key or "").encode()
    names = [settings.header, settings.timestamp_header, settings.key_id_header]
    find_signature, find_timestamp, find_key_id = (
        compile_sent_finder([CredentialSource(header=name)]) for name in names
    )
    required = names[:2] if shared_key else names
    missing = _unauthorized(f"these headers are required: {', '.join(required)}")
    not_a_time = _unauthorized(f"{settings.timestamp_header} must be the time in Unix seconds")
    stale = _unauthorized(f"{settings.timestamp_header} is more than {settings.max_age} from now")
    max_age, max_body_size = seconds(settings.max_age), size_in_bytes(settings.max_body_size)
    label = f"{settings.algorithm}=".encode()
    hex_digits = 2 * hashlib.new(settings.algorithm).digest_size
    now = context.services.wall_clock
    room = MAX_WAITING_BYTES

    def authenticate(request: Request) -> Outcome:
        text, timestamp = find_signature(request).removeprefix(label), find_timestamp(request)
        key_id = shared_key or find_key_id(request)
        if not (text and timestamp and key_id):
            return missing
        if not (timestamp.isdigit() and len(timestamp) <= 12):
            return not_a_time
        if abs(now() - int(timestamp)) > max_age:
            return stale
        try:
            keyed, claims = callers[key_id]
            signature = a2b_hex(text) if len(text) == hex_digits else _from_base64(text)
        except (KeyError, ValueError):
            return _WRONG
        digest = keyed.copy()
        digest.update(b"%b\n%b\n%b\n" % (request.method, request.target, timestamp))
        if settings.body and request.body:
            return with_body(request, request.body, digest, signature, claims)
        return conclude(request, digest, signature, claims)

    async def with_body(
        request: Request, body: RequestBody, digest: hmac.HMAC, signature: bytes, claims: Claims
    ) -> Reply | None:
        nonlocal room
        size = body.size if body.trailers is not None else body.length or max_body_size
        needed = size if KEPT_BYTES < size <= max_body_size else 0
        if needed > room:
            return _BUSY
        room -= needed
        try:
            data = memoryview(await body.read(max_body_size))
        except BodyError as error:
            return refusal(error.status, str(error))
        finally:
            room += needed
        for start in range(0, len(data), _HASHED_PER_TURN):
            if start:
                await asyncio.sleep(0)
            digest.update(data[start : start + _HASHED_PER_TURN])
        return conclude(request, digest, signature, claims)

    def conclude(
        request: Request, digest: hmac.HMAC, signature: bytes, claims: Claims
    ) -> Reply | None:
        if not hmac.compare_digest(digest.digest(), signature):
            return _WRONG
        if not (shared_key and request.claims):  # a shared key says less than a token did
            request.claims = claims
        return None

    return authenticate


def _from_base64(text: bytes) -> bytes:
    return a2b_base64(text.translate(_FROM_URL_SAFE) + b"=" * (-len(text) % 4), strict_mode=True)

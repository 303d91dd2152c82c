"""Requires a known user name and password, and sets `claims` from the user's entry."""

import asyncio
import os
import re
from binascii import a2b_base64
from collections import Counter
from hashlib import blake2s

from phasegate_core.credentials import Claims, read_users
from phasegate_core.spec.access import BasicAuth, CredentialSource
from phasegate_proxy import fields
from phasegate_proxy.access.passwords import Attempt
from phasegate_proxy.access.sources import compile_remover, compile_sent_finder
from phasegate_proxy.memo import Memo
from phasegate_proxy.request import Reply, Request, refusal
from phasegate_proxy.steps.context import Action, Outcome, Services, StepContext

MAX_PASSWORD_BYTES = 256
MAX_WAITING = 128
MAX_WAITING_PER_CLIENT = 16

_BASIC = [CredentialSource(header="Authorization", scheme="Basic")]
_BUSY = refusal(503, "too many passwords are waiting to be checked", b"\r\nRetry-After: 1")
_find = compile_sent_finder(_BASIC)
_remove = compile_remover(_BASIC)
_SALT = os.urandom(32)


def _read_login(credential: bytes) -> tuple[str, bytes, bytes] | None:
    """The user name, the password, and a digest to keep a verdict under. None if it is unfit."""
    try:
        name, password = a2b_base64(credential + b"==").split(b":", 1)
    except ValueError:
        return None
    if len(password) > MAX_PASSWORD_BYTES or b"\0" in password:
        return None
    return name.decode(errors="surrogateescape"), password, blake2s(credential, key=_SALT).digest()


_logins = Memo(_read_login)


def build(settings: BasicAuth, context: StepContext) -> Action:
    ref, services = settings.secret_ref, context.services
    users = read_users(ref.values(context.secrets), htpasswd=bool(ref.key))
    # A stranger's password is checked too, or the time taken would tell who has an account.
    stranger = next(((hashed, Claims()) for hashed, _ in users.values()), None)
    realm = fields.escape(re.sub(r'["\\]', r"\\\g<0>", settings.realm).encode())
    challenge = fields.line(b"WWW-Authenticate", b'Basic realm="%b"' % realm)
    missing = refusal(401, "a user name and password are required", challenge)
    wrong = refusal(401, "the user name or password is wrong", challenge)
    known, queue = services.passwords.known, _Queue(services)

    def authenticate(request: Request) -> Outcome:
        # As sent: a password that a policy adds for the backend must not let the client in.
        if not (credential := _find(request)):
            return missing
        if not (stranger and (login := _logins[credential])):
            return wrong
        name, password, digest = login
        hashed, claims = users.get(name, stranger)
        matches = known.get((hashed, digest))
        if matches is not None:
            return conclude(request, credential, claims if matches else {})
        check = queue.join((hashed, digest), password, request.client_ip)
        return wait(request, credential, claims, check) if check else _BUSY

    async def wait(
        request: Request, credential: bytes, claims: Claims, check: asyncio.Task[bool]
    ) -> Reply | None:
        return conclude(request, credential, claims if await asyncio.shield(check) else {})

    def conclude(request: Request, credential: bytes, claims: Claims) -> Reply | None:
        if not claims:
            return wrong
        request.claims = claims
        if not settings.forward:
            _remove(request, credential)
        return None

    return authenticate


class _Queue:
    """A step has one check with the checker at a time, so a flood delays only its own logins."""

    def __init__(self, services: Services) -> None:
        self._services = services
        self._turn = asyncio.Lock()
        self._checks: dict[Attempt, asyncio.Task[bool]] = {}
        self._clients = Counter[str]()

    def join(self, attempt: Attempt, password: bytes, client: str) -> asyncio.Task[bool] | None:
        """The check of this password, which requests share. None if there is no room for it."""
        if attempt not in self._checks:
            if len(self._checks) >= MAX_WAITING or self._clients[client] >= MAX_WAITING_PER_CLIENT:
                return None
            self._clients[client] += 1
            self._checks[attempt] = asyncio.create_task(self._check(attempt, password, client))
        return self._checks[attempt]

    async def _check(self, attempt: Attempt, password: bytes, client: str) -> bool:
        checker, (hashed, _) = self._services.passwords, attempt
        try:
            async with self._turn:
                matches = await checker.matches(password, hashed)
        finally:
            del self._checks[attempt]
            self._clients -= Counter([client])
        self._services.verdicts.keep(checker.known, attempt, matches, 0)
        return matches

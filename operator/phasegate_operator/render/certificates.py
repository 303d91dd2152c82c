"""The certificate table: each TLS Secret in use, checked and put in serving order."""

from collections.abc import Iterable

from msgspec.structs import replace

from phasegate_core.snapshot import Certificate
from phasegate_operator.render.interface import ObjectKey, Problem
from phasegate_operator.render.links import Links, store
from phasegate_operator.render.objects import Data


class Certificates:
    def __init__(self, data: Data) -> None:
        self._data = data
        self._uses: Links[ObjectKey, ObjectKey] = Links()
        self._faults: dict[ObjectKey, Problem] = {}
        self._stale: set[ObjectKey] = set()

    def use(self, user: ObjectKey, secrets: Iterable[ObjectKey]) -> None:
        self._stale.update(self._uses.link(user, secrets))

    def secret_changed(self, secret: ObjectKey) -> None:
        if secret in self._uses:
            self._stale.add(secret)

    def problem(self, field: str, secret: ObjectKey) -> Problem | None:
        if secret not in self._faults:
            return None
        return replace(self._faults[secret], field=field)

    def is_usable(self, secret: ObjectKey) -> bool:
        return secret not in self._faults

    def refresh(self, affected: set[ObjectKey]) -> dict[str, Certificate | None]:
        """The entries that may have changed. Users whose problems changed join `affected`."""
        entries: dict[str, Certificate | None] = {}
        for secret in self._stale:
            found = _find(secret, self._data) if secret in self._uses else None
            entries[secret.id] = found if isinstance(found, Certificate) else None
            if store(self._faults, secret, found if isinstance(found, Problem) else None):
                affected.update(self._uses.users(secret))
        self._stale = set()
        return entries


def check_certificate(field: str, secret: ObjectKey, data: Data) -> Problem | None:
    found = _find(secret, data)
    return replace(found, field=field) if isinstance(found, Problem) else None


def _find(secret: ObjectKey, data: Data) -> Certificate | Problem:
    if secret not in data:
        return Problem("warning", "RefNotFound", "", f"{secret} was not found")
    from phasegate_core import x509  # cryptography loads slowly

    try:
        chain, key = x509.key_pair(*(data[secret].get(n, b"") for n in ("tls.crt", "tls.key")))
        return Certificate(chain=chain, key=key)
    except ValueError as error:
        return Problem("error", "InvalidRef", "", f"{secret} {error}")

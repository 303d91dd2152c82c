"""Settings of the `script` step."""

from collections.abc import Iterator
from typing import Annotated, Any, ClassVar

from phasegate_core.spec.fields import HeaderName, Name, SecretKeyRef, Secrets, Spec, doc


class Script(Spec, frozen=True, kw_only=True):
    """Runs a Python script's hook for this phase."""

    name: Annotated[Name, doc("The script: key NAME.py of a ConfigMap of scripts.")]
    params: Annotated[dict[str, Any], doc("What the hook finds in `ctx.params`.")] = {}
    secret_params: Annotated[
        dict[Name, SecretKeyRef], doc("More `ctx.params`, as text without a final line break.")
    ] = {}
    sets_headers: Annotated[
        list[HeaderName],
        doc("Request headers that the hook sets by a computed name, which clients may not send."),
    ] = []

    def problems(self) -> Iterator[tuple[str, str]]:
        if self.name.endswith(".py"):
            yield "name", "is the script's name without .py"
        for name in sorted(self.params.keys() & self.secret_params.keys()):
            yield f"secretParams.{name}", "is in `params` too"

    def secret_problems(self, secrets: Secrets) -> Iterator[tuple[str, str]]:
        for name, ref in self.secret_params.items():
            try:
                secrets[ref.id].decode()
            except UnicodeDecodeError:
                yield f"secretParams.{name}", f"{ref.id} is not UTF-8 text; store it as hex"

    def all_params(self, secrets: Secrets) -> dict[str, Any]:
        return self.params | {
            name: secrets[ref.id].decode().rstrip("\r\n")
            for name, ref in self.secret_params.items()
        }


class AccessScript(Script, frozen=True, kw_only=True):
    """Runs a Python script's `access` hook, which may refuse the request."""

    guard: ClassVar[bool] = True

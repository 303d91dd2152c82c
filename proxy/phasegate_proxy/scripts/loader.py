"""Makes modules from a revision's sources.

A module is made once for each digest. Scripts therefore share a helper's globals, and an edit
reloads only the modules that import what changed.
"""

import ast
import builtins
import sys
from collections.abc import Iterator, Mapping, Set
from inspect import isfunction
from types import ModuleType
from typing import Any

from phasegate_core.scripts.module import is_sibling
from phasegate_core.snapshot import ScriptRevision
from phasegate_core.spec.fields import PHASES
from phasegate_proxy.scripts.budget import MARK

_TWIN = "plain {}"
_SUSPENDING = ast.Await | ast.AsyncFor | ast.AsyncWith | ast.Yield


class Loader:
    def __init__(self) -> None:
        self._modules: dict[str, ModuleType] = {}

    def load(self, name: str, revision: ScriptRevision, sources: Mapping[str, str]) -> ModuleType:
        digest = revision.modules[name]
        if digest in self._modules:
            return self._modules[digest]

        def import_module(wanted: str, *arguments: Any, **options: Any) -> ModuleType:
            if is_sibling(wanted, name, revision.modules):
                return self.load(wanted, revision, sources)
            return builtins.__import__(wanted, *arguments, **options)

        # dataclasses, pickle and typing look a class's module up by name.
        module = ModuleType(f"phasegate_script_{name}_{digest}")
        self._modules[digest] = sys.modules[module.__name__] = module
        module.__file__ = f"{revision.origin}/{name}.py"
        namespace = vars(module)
        namespace[MARK] = name
        namespace["__builtins__"] = vars(builtins) | {"__import__": import_module}
        try:
            tree = ast.parse(sources[digest])
            tree.body += list(_plain_twins(tree))
            exec(compile(tree, module.__file__, "exec", dont_inherit=True), namespace)
        except BaseException:
            self.forget(digest)
            raise
        return module

    def forget(self, digest: str) -> None:
        if module := self._modules.pop(digest, None):
            sys.modules.pop(module.__name__, None)

    def keep_only(self, digests: Set[str]) -> None:
        for digest in self._modules.keys() - digests:
            self.forget(digest)


def plainest(hook: Any) -> Any:
    """For an `async def` that never waits, the same code as a plain function: it needs no task."""
    twin = isfunction(hook) and hook.__globals__.get(_TWIN.format(hook.__name__))
    is_same = twin and twin.__code__.co_firstlineno == hook.__code__.co_firstlineno
    return twin if is_same else hook


def _plain_twins(tree: ast.Module) -> Iterator[ast.stmt]:
    for node in tree.body:
        if (
            isinstance(node, ast.AsyncFunctionDef)
            and node.name in PHASES
            and not (node.decorator_list or node.args.defaults or node.args.kw_defaults)
            and not any(
                isinstance(each, _SUSPENDING) or getattr(each, "is_async", 0)
                for each in ast.walk(node)
            )
        ):
            parts: dict[str, Any] = vars(node) | {"name": _TWIN.format(node.name)}
            yield ast.FunctionDef(**parts)

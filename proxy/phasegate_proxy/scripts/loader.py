"""Makes modules from a revision's sources.

A module is made once for each digest. Scripts therefore share a helper's globals, and an edit
reloads only the modules that import what changed.
"""

import builtins
import sys
from collections.abc import Mapping, Set
from types import ModuleType
from typing import Any

from phasegate_core.scripts.module import is_sibling
from phasegate_core.snapshot import ScriptRevision
from phasegate_proxy.scripts.budget import MARK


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
            exec(compile(sources[digest], module.__file__, "exec", dont_inherit=True), namespace)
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

"""The modules of one ConfigMap, checked together."""

from collections.abc import Mapping
from hashlib import sha256

from phasegate_core.scripts.blocking import refuse_blocking_calls
from phasegate_core.scripts.headers import HeaderSearch
from phasegate_core.scripts.module import Mistake, Module
from phasegate_core.scripts.slips import refuse_slips
from phasegate_core.snapshot import ScriptRevision


class Bundle:
    def __init__(self, origin: str, contents: Mapping[str, bytes]) -> None:
        """`contents` has each module's source by its name, without `.py`."""
        modules = {name: Module(name, contents[name], contents) for name in sorted(contents)}
        self.helpers = {name for module in modules.values() for name in module.imports}
        for name in modules.keys() - self.helpers:
            modules[name].check_hooks()
        refuse_blocking_calls(modules.values())
        refuse_slips(modules.values())
        self.mistakes: list[Mistake] = sorted(m for each in modules.values() for m in each.mistakes)

        needs = {name: _with_imports(name, modules) for name in modules}
        hashes = {name: sha256(contents[name]).hexdigest() for name in modules}
        digests = {
            name: sha256(repr([origin, name, *map(hashes.get, used)]).encode()).hexdigest()[:16]
            for name, used in needs.items()
        }
        self.sources = {digests[name]: module.source for name, module in modules.items()}
        self.scripts: dict[str, ScriptRevision | Mistake] = {}
        """Each module that has hooks or may have, or the first mistake that keeps it from use."""
        for name, module in modules.items():
            if mistakes := [m for used in needs[name] for m in modules[used].mistakes]:
                self.scripts[name] = min(mistakes)
            elif module.hooks:
                closure = [modules[used] for used in needs[name]]
                self.scripts[name] = ScriptRevision(
                    origin=origin,
                    modules={used: digests[used] for used in needs[name]},
                    hooks={hook: HeaderSearch(hook, closure).headers() for hook in module.hooks},
                )


def _with_imports(name: str, modules: Mapping[str, Module]) -> list[str]:
    found = [name]
    for each in found:
        found += sorted(modules[each].imports.difference(found))
    return found

"""One module's syntax tree, and the mistakes that can be seen in it alone."""

import ast
import builtins
import sys
import warnings
from collections.abc import Collection, Iterator
from difflib import get_close_matches
from typing import NamedTuple

from phasegate_core.spec.fields import PHASES

HOOKS = ("init", *PHASES)
MAX_BYTES = 256 * 1024

Function = ast.FunctionDef | ast.AsyncFunctionDef

_ALWAYS_DEFINED = {*dir(builtins), "__builtins__", "__class__", "__file__", "__annotations__"}


class Mistake(NamedTuple):
    module: str
    line: int
    """Zero for the module as a whole."""
    message: str

    def __str__(self) -> str:
        return f"line {self.line}: {self.message}" if self.line else self.message


def is_sibling(name: str, importer: str, names: Collection[str]) -> bool:
    """Whether `import name` means a module of the importer's own ConfigMap."""
    return name in names and name != importer and name not in sys.stdlib_module_names


def mentioned_name(node: ast.AST) -> str | None:
    if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load):
        return node.id
    return node.attr if isinstance(node, ast.Attribute) else None


class Module:
    def __init__(self, name: str, content: bytes, siblings: Collection[str]) -> None:
        self.name = name
        self.source = ""
        self.tree = ast.Module([], [])
        self.mistakes: list[Mistake] = []
        self._parse(content)
        self.nodes = list(ast.walk(self.tree))
        self.parents = {child: node for node in self.nodes for child in ast.iter_child_nodes(node)}
        self.imports: set[str] = set()
        """The siblings that it imports."""
        self.aliases: dict[str, str] = {}
        """What each imported name stands for, such as `time.sleep`."""
        self._read_imports(siblings)
        self.bound = {*filter(None, map(_bound_by, self.nodes)), *self.aliases}
        self._top_level = list(_top_level(self.tree))
        defined = {_bound_by(node) for node in self._top_level if not self._gets_a_constant(node)}
        defined |= {n for n, full in self.aliases.items() if full.partition(".")[0] in self.imports}
        self.hooks = [hook for hook in HOOKS if hook in defined]
        self.definitions: dict[str, list[ast.AST]] = {}
        """Functions and methods at any depth, and the module's own assignments, by name."""
        for node in self.nodes:
            if isinstance(node, Function):
                self.definitions.setdefault(node.name, []).append(node)
        for node in self._top_level:
            if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
                self.definitions.setdefault(node.id, []).append(self.parents[node])
        self._find_undefined_names()

    def refuse(self, node: ast.AST, message: str) -> None:
        self.mistakes.append(Mistake(self.name, getattr(node, "lineno", 0), message))

    def check_hooks(self) -> None:
        """For a module that is no helper, and so has no other use for these names."""
        used = {node.id for node in self.nodes if isinstance(node, ast.Name)}
        for node in self._top_level:
            if not isinstance(node, Function) or node.decorator_list:
                continue
            given = [*node.args.posonlyargs, *node.args.args]
            required = len(given) - len(node.args.defaults) + node.args.kw_defaults.count(None)
            argument = "worker" if node.name == "init" else "ctx"
            if node.name in HOOKS:
                if required > 1 or not (given or node.args.vararg):
                    self.refuse(node, f"a hook takes one argument: def {node.name}({argument})")
            elif node.name not in used and [each.arg for each in given] in (["ctx"], ["worker"]):
                missing = [hook for hook in HOOKS if hook not in self.hooks]
                for meant in get_close_matches(node.name.lower(), missing, n=1, cutoff=0.75):
                    self.refuse(node, f"nothing calls {node.name}; did you mean the hook {meant}?")

    def _gets_a_constant(self, node: ast.AST) -> bool:
        """`access = None` defines no hook, unless a function goes on to assign that global."""
        match node, self.parents[node]:
            case ast.Name(id=name), (
                ast.Assign(value=ast.Constant()) | ast.AnnAssign(value=ast.Constant() | None)
            ) if name in HOOKS:
                return not any(isinstance(n, ast.Global) and name in n.names for n in self.nodes)
        return False

    def _parse(self, content: bytes) -> None:
        if len(content) > MAX_BYTES:
            self.refuse(self.tree, f"a module may have at most {MAX_BYTES} bytes")
            return
        try:
            self.source = content.decode("utf-8-sig")
            with warnings.catch_warnings(action="ignore"):
                compile(self.source, self.name, "exec", dont_inherit=True)
                self.tree = ast.parse(self.source)
        except SyntaxError as error:
            self.mistakes.append(Mistake(self.name, error.lineno or 0, error.msg))
        except (RecursionError, MemoryError):
            self.refuse(self.tree, "is nested too deeply for Python")
        except ValueError as error:
            self.refuse(self.tree, f"is not Python source in UTF-8: {error}")

    def _read_imports(self, siblings: Collection[str]) -> None:
        for node in self.nodes:
            if not isinstance(node, ast.Import | ast.ImportFrom):
                continue
            origin = node.module if isinstance(node, ast.ImportFrom) else None
            for alias in node.names:
                full = f"{origin}.{alias.name}" if origin else alias.name
                top = full.partition(".")[0]
                if origin or alias.asname:
                    self.aliases[alias.asname or alias.name] = full
                else:
                    self.aliases[top] = top
                if getattr(node, "level", 0):
                    self.refuse(node, f"a ConfigMap is not a package; write `import {top}`")
                elif is_sibling(top, self.name, siblings):
                    self.imports.add(top)

    def _find_undefined_names(self) -> None:
        if "*" in self.aliases:
            return
        known = self.bound | _ALWAYS_DEFINED
        for node in self.nodes:
            if isinstance(node, ast.Name) and node.id not in known:
                known.add(node.id)
                self.refuse(node, f"{node.id} is not defined")


def _top_level(node: ast.AST) -> Iterator[ast.AST]:
    for child in ast.iter_child_nodes(node):
        yield child
        if not isinstance(child, Function | ast.ClassDef | ast.Lambda | ast.comprehension):
            yield from _top_level(child) if isinstance(child, ast.stmt | ast.Tuple) else ()


def _bound_by(node: ast.AST) -> str | None:
    match node:
        case ast.Name(ctx=ast.Store()):
            return node.id
        case ast.arg():
            return node.arg
        case ast.MatchMapping():
            return node.rest
        case ast.alias():
            return None
    name = getattr(node, "name", None)
    return name if isinstance(name, str) else None

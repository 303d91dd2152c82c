"""Finds the request headers that a hook sets, so that no client can send them in its place.

A header that a function reads before it sets it is the client's own, being edited.
"""

import ast
from collections import defaultdict
from collections.abc import Collection, Iterator

from phasegate_core.scripts.blocking import mentioned_name
from phasegate_core.scripts.module import Function, Module

_READING_METHODS = ("get", "get_all", "pop", "setdefault")


class HeaderUse:
    """Of one module: for each name that it defines, the headers set and the names mentioned."""

    def __init__(self, module: Module) -> None:
        self.sets: defaultdict[str, set[str]] = defaultdict(set)
        self.mentions: defaultdict[str, set[str]] = defaultdict(set)
        self._module = module
        self._values = {
            target.id: node.value
            for node in module.nodes
            if isinstance(node, ast.Assign | ast.AnnAssign)
            for target in (node.targets if isinstance(node, ast.Assign) else [node.target])
            if isinstance(target, ast.Name)
        }
        for name, full in module.aliases.items():
            self.mentions[name].add(full.rpartition(".")[2])
        for node in module.nodes:
            if isinstance(node, Function):
                self.sets[node.name] |= self._set_in(node)
                self._note_mentions(node.name, node)
            elif isinstance(node, ast.Assign) and module.parents[node] is module.tree:
                self._note_mentions(getattr(node.targets[0], "id", ""), node.value)

    def _note_mentions(self, name: str, tree: ast.AST) -> None:
        self.mentions[name].update(filter(None, map(mentioned_name, ast.walk(tree))))

    def _set_in(self, function: Function) -> set[str]:
        uses = sorted(
            # Within one statement, the value is read before it is assigned.
            (self._line_of(node), writes, name.lower())
            for node in ast.walk(function)
            if self._is_request_headers(node)
            for key, writes in _uses(self._module.parents[node], self._module)
            if isinstance(name := getattr(self._resolved(key), "value", None), str)
        )
        first_use = {name: writes for _, writes, name in reversed(uses)}
        return {name for name, writes in first_use.items() if writes}

    def _line_of(self, node: ast.AST) -> int:
        while not isinstance(node, ast.stmt):
            node = self._module.parents[node]
        return node.lineno

    def _resolved(self, node: ast.AST | None) -> ast.AST | None:
        return self._values.get(node.id, node) if isinstance(node, ast.Name) else node

    def _is_request_headers(self, node: ast.AST) -> bool:
        found = self._resolved(node)
        if not (isinstance(found, ast.Attribute) and found.attr == "headers"):
            return False
        return mentioned_name(self._resolved(found.value) or found) == "request"


def _uses(user: ast.AST, module: Module) -> Iterator[tuple[ast.AST | None, bool]]:
    """The header names in an operation on the headers, and whether it sets each."""
    match user, module.parents[user]:
        case ast.Subscript(slice=key, ctx=ast.Store()), statement:
            yield key, not isinstance(statement, ast.AugAssign)
        case ast.Subscript(slice=key, ctx=ast.Load()) | ast.Compare(left=key), _:
            yield key, False
        case ast.Attribute(attr="update"), ast.Call(args=arguments, keywords=keywords):
            yield from ((key, True) for each in arguments for key in getattr(each, "keys", ()))
            yield from ((ast.Constant(keyword.arg), True) for keyword in keywords)
        case ast.Attribute(attr=method), ast.Call(args=[key, *_]) if method in _READING_METHODS:
            yield key, False


def headers_set_by(hook: str, modules: Collection[HeaderUse]) -> tuple[str, ...]:
    names, headers = [hook], set()
    seen = set(names)
    for name in names:
        for use in modules:
            headers |= use.sets.get(name, set())
            names += use.mentions.get(name, set()) - seen
            seen.update(use.mentions.get(name, ()))
    return tuple(sorted(headers))

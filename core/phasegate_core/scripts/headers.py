"""Finds the request headers that a hook sets, so that no client can send them in its place.

Names are followed through variables, constants and the arguments of the script's own functions.
A header that a function reads before it sets it is the client's own, being edited.
"""

import ast
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any

from phasegate_core.scripts.module import Function, Module, mentioned_name

_READING_METHODS = ("get", "get_all", "pop", "setdefault")

_Place = tuple[ast.AST, Function | None]
"""An expression, and the function that it stands in."""
_Variable = tuple[Function | None, str]


def with_params(names: Collection[str], params: Mapping[str, Any]) -> list[str]:
    """`{key}` among a hook's headers stands for the name, names or keys in `ctx.params[key]`."""
    given = (params.get(name[1:-1]) if name.startswith("{") else name for name in names)
    found = (n for each in given for n in (each if isinstance(each, Mapping | list) else [each]))
    return [name for name in found if isinstance(name, str) and name.isascii() and name]


class HeaderSearch:
    def __init__(self, hook: str, modules: Collection[Module]) -> None:
        self._values: defaultdict[_Variable, list[_Place]] = defaultdict(list)
        self._functions: dict[Function, Module] = {}
        self._reach(hook, modules)
        by_name: defaultdict[str | None, list[Function]] = defaultdict(list)
        for function in self._functions:
            by_name[function.name].append(function)
        for function in self._functions:
            for node in ast.walk(function):
                self._note_assignment(node, function)
                if isinstance(node, ast.Call):
                    for called in by_name[mentioned_name(node.func)]:
                        self._note_arguments(node, function, called)

    def headers(self) -> tuple[str, ...]:
        def is_headers(place: _Place) -> bool:
            node, function = place
            if not (isinstance(node, ast.Attribute) and node.attr == "headers"):
                return False
            return is_request((node.value, function))

        is_request = self._tracing(lambda place: mentioned_name(place[0]) == "request")
        is_request_headers = self._tracing(is_headers)
        found: set[str] = set()
        for function, module in self._functions.items():
            uses = sorted(
                # Within one statement, the value is read before it is assigned.
                (_line_of(node, module), writes, name)
                for node in ast.walk(function)
                if is_request_headers((node, function))
                for key, writes in _uses(module.parents[node], module)
                for name in self._names((key, function))
            )
            first_use = {name: writes for _, writes, name in reversed(uses)}
            found.update(name for name, writes in first_use.items() if writes)
        return tuple(sorted(found))

    def _reach(self, hook: str, modules: Collection[Module]) -> None:
        names, seen = [hook], {hook}
        for name in names:
            for module in modules:
                mentions = {module.aliases.get(name, name).rpartition(".")[2]}
                for node in module.definitions.get(name, ()):
                    if isinstance(node, Function):
                        self._functions[node] = module
                    self._note_assignment(node, None)
                    mentions.update(filter(None, map(mentioned_name, ast.walk(node))))
                names += mentions - seen
                seen |= mentions

    def _note_assignment(self, node: ast.AST, function: Function | None) -> None:
        match node:
            case (
                ast.Assign(targets=[ast.Name(id=name)], value=ast.expr() as value)
                | ast.AnnAssign(target=ast.Name(id=name), value=ast.expr() as value)
                | ast.For(target=ast.Name(id=name), iter=value)
                | ast.For(
                    target=ast.Tuple(elts=[ast.Name(id=name), _]),
                    iter=ast.Call(func=ast.Attribute(value=value, attr="items")),
                )
            ):
                self._values[function, name].append((value, function))

    def _note_arguments(self, call: ast.Call, caller: Function, called: Function) -> None:
        names = [each.arg for each in (*called.args.posonlyargs, *called.args.args)]
        given = list(zip((n for n in names if n not in ("self", "cls")), call.args, strict=False))
        for name, value in given + [(each.arg or "", each.value) for each in call.keywords]:
            self._values[called, name].append((value, caller))

    def _origins(self, start: _Place) -> Iterator[_Place]:
        """`start`, all that it may stand for, and the members or keys of those."""
        places, seen = [start], {start}
        for node, function in places:
            yield node, function
            if isinstance(node, ast.Tuple | ast.List | ast.Set | ast.Dict):
                members = node.keys if isinstance(node, ast.Dict) else node.elts
                more: list[_Place] = [(_key_of(member), function) for member in members if member]
            elif isinstance(node, ast.Call) and _is_param_lookup(node):
                more = [(default, function) for default in node.args[1:]]
            else:
                more = self._values.get(self._variable((node, function)), [])
            places += (place for place in more if place not in seen)
            seen.update(more)

    def _variable(self, place: _Place) -> _Variable:
        node, function = place
        name = mentioned_name(node) or ""
        is_local = isinstance(node, ast.Name) and (function, name) in self._values
        return function if is_local else None, name

    def _tracing(self, is_source: Callable[[_Place], bool]) -> Callable[[_Place], bool]:
        """A test for a source, or a variable that one may have been passed on to."""
        passed_to: defaultdict[_Variable, list[_Variable]] = defaultdict(list)
        for variable, values in self._values.items():
            for value in values:
                passed_to[self._variable(value)].append(variable)
        holders = [name for name, values in self._values.items() if any(map(is_source, values))]
        for holder in holders:
            holders += passed_to.pop(holder, ())
        found = set(holders)
        return lambda place: is_source(place) or self._variable(place) in found

    def _names(self, key: _Place) -> Iterator[str]:
        for node, _ in self._origins(key):
            match node:
                case ast.Constant(value=str(name)):
                    yield name.lower()
                case ast.Subscript(
                    value=ast.Attribute(attr="params"), slice=ast.Constant(str(name))
                ):
                    yield f"{{{name}}}"
                case ast.Call(args=[ast.Constant(str(name)), *_]) if _is_param_lookup(node):
                    yield f"{{{name}}}"


def _is_param_lookup(call: ast.Call) -> bool:
    match call.func:
        case ast.Attribute(value=ast.Attribute(attr="params"), attr="get"):
            return True
    return False


def _key_of(member: ast.AST) -> ast.AST:
    """Of a (name, value) pair, the name."""
    return member.elts[0] if isinstance(member, ast.Tuple) and member.elts else member


def _line_of(node: ast.AST, module: Module) -> int:
    while not isinstance(node, ast.stmt):
        node = module.parents[node]
    return node.lineno


def _uses(user: ast.AST, module: Module) -> Iterator[tuple[ast.AST, bool]]:
    """The header names in an operation on the headers, and whether it sets each."""
    match user, module.parents.get(user):
        case ast.Subscript(slice=key, ctx=ast.Store()), statement:
            yield key, not isinstance(statement, ast.AugAssign)
        case ast.Subscript(slice=key, ctx=ast.Load()) | ast.Compare(left=key), _:
            yield key, False
        case ast.Attribute(attr="update"), ast.Call(args=arguments, keywords=keywords):
            yield from ((argument, True) for argument in arguments)
            yield from ((ast.Constant(keyword.arg), True) for keyword in keywords)
        case ast.Attribute(attr=method), ast.Call(args=[key, *_]) if method in _READING_METHODS:
            yield key, False

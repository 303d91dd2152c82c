"""Finds code that Python runs without complaint, but that never does what it says."""

import ast
from collections import defaultdict
from collections.abc import Collection

from phasegate_core.scripts.module import Function, Module, mentioned_name

_QUERY_IN_PATH = "a ? in a path is sent as %3F; give the arguments {}"


def refuse_slips(modules: Collection[Module]) -> None:
    coroutines = {f"{module.name}.{name}" for module in modules for name in _coroutines(module)}
    for module in modules:
        _refuse_unawaited(module, coroutines)
        _refuse_queries_in_paths(module)


def _coroutines(module: Module) -> list[str]:
    arguments = {node.arg for node in module.nodes if isinstance(node, ast.arg)}
    return [
        name
        for name, nodes in module.definitions.items()
        if name not in arguments
        and all(
            isinstance(node, ast.AsyncFunctionDef)
            and not node.decorator_list
            and module.parents[node] is module.tree
            for node in nodes
        )
    ]


def _refuse_unawaited(module: Module, coroutines: Collection[str]) -> None:
    """A check that is not awaited never runs, and counts as true: its guard would admit all."""
    uses: defaultdict[tuple[ast.AST, str], list[ast.AST]] = defaultdict(list)
    scopes: dict[ast.AST, ast.AST] = {}
    for node in module.nodes:  # parents come first
        scope = scopes.get(module.parents.get(node, node), node)
        scopes[node] = node if isinstance(node, Function) and scope is module.tree else scope
        if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load):
            uses[scope, node.id].append(node)
    for node in module.nodes:
        if isinstance(node, ast.Call) and _is_awaitable(node.func, module, coroutines):
            results: list[ast.AST] = [node]
            match module.parents[node]:
                case ast.Assign(targets=[ast.Name(id=name)]) if uses[scopes[node], name]:
                    results = uses[scopes[node], name]
            if all(_is_wasted(result, module) for result in results):
                module.refuse(node, f"{mentioned_name(node.func)}() does nothing without `await`")


def _is_awaitable(function: ast.AST, module: Module, coroutines: Collection[str]) -> bool:
    match function:
        case (
            ast.Attribute(ast.Name("ctx"), "sleep")
            | ast.Attribute(ast.Attribute(ast.Name("ctx"), "request"), "body" | "json")
            | ast.Attribute(ast.Attribute(ast.Name("ctx"), "http" | "backend"))
            | ast.Attribute(ast.Call(ast.Attribute(ast.Name("ctx"), "cluster")))
        ):
            return True
        case ast.Attribute(ast.Name(owner), name):
            return f"{module.aliases.get(owner)}.{name}" in coroutines
        case ast.Name(name):
            return module.aliases.get(name, f"{module.name}.{name}") in coroutines
    return False


def _is_wasted(node: ast.AST, module: Module) -> bool:
    """Whether its value is dropped, or only tested."""
    parent = module.parents[node]
    if isinstance(parent, ast.BoolOp):
        return node is not parent.values[-1] or _is_wasted(parent, module)
    is_test = getattr(parent, "test", None) is node
    return is_test or isinstance(parent, ast.Expr | ast.UnaryOp | ast.Compare)


def _refuse_queries_in_paths(module: Module) -> None:
    for node in module.nodes:
        match node:
            case ast.Call(ast.Attribute(ast.Attribute(_, "backend"), "fetch"), [path, *_]):
                remedy = "as `query={...}`"
            case ast.Assign(
                [ast.Attribute(ast.Attribute(_, "request"), "path" | "raw_path")], path
            ):
                remedy = "through `ctx.request.query`"
            case _:
                continue
        if _spells_a_query(path):
            module.refuse(node, _QUERY_IN_PATH.format(remedy))


def _spells_a_query(path: ast.AST) -> bool:
    parts = [path]
    for part in parts:
        match part:
            case ast.Constant(str(text)) if "?" in text:
                return True
            case ast.JoinedStr(values):
                parts += values
            case ast.BinOp(left, _, right):
                parts += left, right
    return False

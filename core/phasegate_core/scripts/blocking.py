"""Finds calls that would stop a worker's event loop. The run-time budget catches the rest.

Code may block if it runs only as a script loads, or only in a thread. Functions are matched by
bare name across the ConfigMap, so any other mention of the name counts as use on the loop.
"""

import ast
import fnmatch
import re
from collections import defaultdict
from collections.abc import Collection

from phasegate_core.scripts.module import HOOKS, Function, Module, mentioned_name

_VERBS = "get post put patch delete head options request"
_FILE_METHODS = "open read_text read_bytes write_text write_bytes"
_CALLS = {
    "blocks the worker; use `await ctx.sleep(seconds)`": "time.sleep",
    "blocks the worker; read files in `init`, or through `asyncio.to_thread`": (
        "open io.open os.open codecs.open gzip.open sqlite3.connect* "
        "shutil.copy* shutil.move shutil.rmtree "
        + " ".join(f"pathlib.Path().{name}" for name in _FILE_METHODS.split())
    ),
    "blocks the worker; use `await ctx.http.get(url)`": (
        "urllib.request.urlopen urllib.request.urlretrieve http.client.HTTP*Connection* "
        "requests.[Ss]ession().* httpx.Client().* httpx.stream urllib3.request "
        "urllib3.PoolManager().* jwt.PyJWKClient().* "
        + " ".join(
            f"{client}.{verb}" for client in ("requests", "httpx") for verb in _VERBS.split()
        )
    ),
    "blocks the worker; use `ctx.http`, `asyncio.open_connection` or an asyncio client": (
        "socket.socket* socket.create_* socket.getaddrinfo socket.gethostby* socket.getfqdn "
        "select.select smtplib.SMTP* redis.Redis().* redis.StrictRedis().* redis.from_url().* "
        "redis.Redis.from_url().* psycopg.connect* psycopg2.connect* pymysql.connect*"
    ),
    "blocks the worker; run the program in `init`, or as a service behind `ctx.http`": (
        "subprocess.run subprocess.call subprocess.check_* subprocess.get*output "
        "subprocess.Popen* os.system os.popen os.fork os.exec* os.spawn* os.wait*"
    ),
    "cannot run inside the worker's event loop; use `await`": "asyncio.run",
    "would stop the worker; return or raise instead": "sys.exit os._exit exit quit input",
}
_RULES = [
    (re.compile("|".join(map(fnmatch.translate, names.split()))).match, verdict)
    for verdict, names in _CALLS.items()
]
_INTO_THREAD = ("to_thread", "run_in_executor")
_LONGEST_NAME = 200

_Scope = Function | ast.Lambda


def refuse_blocking_calls(modules: Collection[Module]) -> None:
    exempt = _off_the_loop(modules)
    for module in modules:
        aliases = _with_assignments(module)
        for node in module.nodes:
            if isinstance(node, ast.Call) and _scope_of(module, node) not in exempt:
                name = _full_name(node.func, aliases, module)
                for matches, verdict in _RULES:
                    if matches(name):
                        module.refuse(node, f"{name} {verdict}")


def _scope_of(module: Module, node: ast.AST) -> _Scope | None:
    parent = module.parents.get(node)
    while parent:
        if isinstance(parent, _Scope):
            return parent
        parent = module.parents.get(parent)
    return None


def _off_the_loop(modules: Collection[Module]) -> set[_Scope | None]:
    """None stands for the modules' own statements."""
    named: defaultdict[str | None, list[_Scope]] = defaultdict(list)
    for module in modules:
        for node in module.nodes:
            if isinstance(node, Function) and node.name not in HOOKS:
                owner = module.parents[node]
                is_constructor = node.name == "__init__" and isinstance(owner, ast.ClassDef)
                named[getattr(owner, "name", "") if is_constructor else node.name].append(node)
    ready: list[_Scope | None] = [None]
    # The callers of each function that are not yet known to be off the loop.
    doubts: defaultdict[str, set[object]] = defaultdict(set)
    calls: defaultdict[_Scope | None, set[str]] = defaultdict(set)
    for module in modules:
        for node in module.nodes:
            parent = module.parents.get(node)
            in_thread = isinstance(parent, ast.Call) and mentioned_name(parent.func) in _INTO_THREAD
            if isinstance(node, _Scope):
                if in_thread or (getattr(node, "name", "") == "init" and parent is module.tree):
                    ready.append(node)
            elif (name := mentioned_name(node)) and name in named:
                is_called = isinstance(parent, ast.Call) and parent.func is node
                if is_called or in_thread:
                    caller = _scope_of(module, node) if is_called else None
                    doubts[name].add(caller)
                    calls[caller].add(name)
                elif not isinstance(parent, ast.arg | ast.AnnAssign):
                    doubts[name].add("kept for later")
    for scope in ready:
        for name in calls.pop(scope, ()):
            doubts[name].discard(scope)
            if not doubts[name]:
                ready += named[name]
    return set(ready)


def _with_assignments(module: Module) -> dict[str, str]:
    """Follows `session = requests.Session()`, so that `session.get` is known for what it is."""
    aliases = dict(module.aliases)
    for node in module.nodes:
        match node:
            case (
                ast.Assign(targets=[ast.Name(id=name)], value=value)
                | ast.withitem(optional_vars=ast.Name(id=name), context_expr=value)
            ) if name not in module.aliases:
                full = _full_name(value, aliases, module)
                # What a function returns, such as a reply, is not itself a client.
                if "." in full and not re.search(
                    r"\.[a-z_]+(?<!from_url)(?<!session)(?<!socket)\(\)", full
                ):
                    aliases[name] = full
    return aliases


def _full_name(node: ast.AST, aliases: dict[str, str], module: Module) -> str:
    """Such as `pathlib.Path().read_text`. Empty if it does not start at an import or a built-in."""
    rest = ""
    while len(rest) < _LONGEST_NAME:
        match node:
            case ast.Attribute():
                rest, node = f".{node.attr}{rest}", node.value
            case ast.Call():
                rest, node = f"(){rest}", node.func
            case ast.BinOp(op=ast.Div()):
                node = node.left
            case ast.Name(id=name) if name in aliases or name not in module.bound:
                return (aliases.get(name, name) + rest)[:_LONGEST_NAME]
            case _:
                break
    return ""

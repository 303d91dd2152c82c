"""Writes docs/nginx-annotations.md from the tables that translation uses."""

from collections.abc import Iterable, Sequence

from phasegate_operator.render.nginx import variables
from phasegate_operator.render.nginx.keys import OPTIONS, OWN_KEYS, UNSUPPORTED_GUARDS
from phasegate_operator.render.nginx.row import PREFIX, Row
from phasegate_operator.render.nginx.table import ROWS, SECTIONS

_INTRODUCTION = """\
# ingress-nginx annotations

Annotations that start with `{prefix}` become the same steps and settings as a
[GatewayPolicy](policy-reference.md), and run before its steps. `phasegate render` shows the result.
They are honoured with or without [compatibility mode](nginx-compatibility.md), which also says
where Phasegate departs from ingress-nginx on purpose.

Of {total} names, **{applied} have their effect**: {current} of the {accepted} that ingress-nginx
v1.15 accepts, and the {removed} of its removed global rate limit. Each has a test that sends a
request. Another {unneeded} tune what Phasegate does not have, and {unsupported} are not supported.

| Case | Result |
|---|---|
| A *guard* (marked †) has a bad value, lacks what it needs, is not supported, or is slightly \
misspelt | The Ingress answers 503, and its status says why. |
| Any other annotation is like that | It is left out or takes its default, with a warning. |
| The prefix is misspelt, or is the older `ingress.kubernetes.io/` | \
Unless the right one is there too, a source range or \
authentication closes the Ingress. Anything else gets a warning. |
| The value is empty | As if it were not set. |

Defaults for the body size, timeouts, retries and `preserve-trailing-slash` hold only in
compatibility mode. Without it, those that an Ingress does not set are as for any other Ingress.
"""

_VARIABLES = """\
## Variables

Values that hold text or a URL may use {names}, and those that start with {families}. Any other
variable counts as a bad value. `$arg_` values are decoded, and escaped again inside a URL.
"""

_CONFIG_MAP = """\
## ConfigMap keys

Compatibility mode reads these keys of the controller's ConfigMap. A key that is not listed gets a
warning, unless it only tunes buffers or allows snippets.
"""

_CLOSING_KEYS = """\
{keys} could guard access and are not supported. While one is set, every Ingress answers 503; move
it to a platform policy first.
"""


def _code(names: Iterable[str]) -> str:
    return ", ".join(f"`{name}`" for name in names)


def _table(titles: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [titles, ["---"] * len(titles), *rows]
    return "".join(f"| {' | '.join(cells)} |\n" for cells in lines)


def _cells(row: Row) -> tuple[str, str, str]:
    effect = f"An older name of `{row.alias_of}`." if row.alias_of else row.effect
    effect += f" **Differs:** {row.differs}" if row.differs else ""
    return f"`{row.name}`{' †' * row.guard}", row.default and f"`{row.default}`", effect


def _introduction() -> str:
    def count(support: str) -> int:
        return sum(row.support == support for row in ROWS.values())

    removed = sum(name.startswith("global-rate-limit") for name in ROWS)
    return _INTRODUCTION.format(
        prefix=PREFIX,
        total=len(ROWS),
        accepted=len(ROWS) - removed,
        current=count("applied") - removed,
        removed=removed,
        **{support: count(support) for support in ("applied", "unneeded", "unsupported")},
    )


def annotations_page() -> str:
    names = sorted([*variables.EXPRESSIONS, "namespace", "ingress_name"])
    twins = ((f"`{row.key}`", f"`{row.name}`") for row in ROWS.values() if row.key)
    options = ((f"`{key}`", option) for key, option in OPTIONS.items())
    parts = [
        _introduction(),
        *(
            f"## {title}\n\n" + _table(("Annotation", "Default", "Effect"), map(_cells, rows))
            for title, rows in SECTIONS.items()
        ),
        _VARIABLES.format(
            names=_code(f"${name}" for name in names),
            families=_code(f"${start}" for start in variables.FAMILIES),
        ),
        _CONFIG_MAP,
        _table(("Key", "Default", "Effect"), map(_cells, OWN_KEYS)),
        _table(("Key", "Gives the default of"), twins),
        _table(("Key", "Option of the proxy that takes its place"), options),
        _CLOSING_KEYS.format(keys=_code(row.name for row in UNSUPPORTED_GUARDS)),
    ]
    return "\n".join(parts)

"""A template is refused or renders, and a client's text cannot leave its header."""

from contextlib import suppress

from e2e.limits.workers import new_request
from phasegate_core.expressions import EvaluationError, ExpressionError
from phasegate_core.templates import compile_template
from phasegate_proxy import fields

# The template, a null byte, and the client's text.
SEEDS = [
    "{{ '\\é' }}".encode(),
    "{{ claims.sub.format([1]) }}\0%é".encode(),
    b"{{ claims.sub }}\0a\r\nX-Admin: 1",
    b"https://{{ request.host }}{{ request.path | raw }}?to={{ vars.x | urlencode }}\0/a b\n",
    b"{{ claims.list }} {{ claims.?no.orValue(1.5) }}{{ request.query['q'] + '}' }}\0{{ 1 }}",
    b"{{ client.inCidr(claims.sub) || request.under(vars.x) ? b'\\n' : null }}\0" + b"10.0.0.0/8",
    b"{{ [duration('1s'), timestamp(0), type(1), {1: 2u}] }}{{ claims.sub.matches(vars.x) }}\0(",
]


def check(data: bytes) -> None:
    source, _, text = data.decode(errors="replace").partition("\0")
    try:
        render = compile_template(source, escape=fields.escape)
    except ExpressionError:
        return
    request = new_request(claims={"sub": text, "list": [text, None]}, vars={"x": text})
    request.query = b"?q=" + data
    with suppress(EvaluationError):
        rendered = render(request)
        assert all(rendered.count(byte) <= source.encode().count(byte) for byte in b"\r\n\0")

"""nginx's `$variables`, as expressions and templates."""

import json
import re
from collections.abc import Iterator, Mapping

_VARIABLE = re.compile(r"\$(?:\{(\w+)\}|([0-9])|([A-Za-z_]\w*))")
_OF_RESPONSES = re.compile(r"status$|sent_http_|upstream_http_", re.IGNORECASE)
_NO_NAMES: Mapping[str, str] = {}
_GROUPS = {str(number): f"${number}" for number in range(10)}


def quoted(text: str) -> str:
    """`text` as a CEL string that can also stand in a template's hole."""
    return json.dumps(text, ensure_ascii=False).replace("}", "\\x7d").replace("{", "\\x7b")


def literal(text: str) -> str:
    """A template that gives `text`."""
    return re.sub(r"\{\{+|\{$", lambda braces: f"{{{{ {quoted(braces[0])} | raw }}}}", text)


def lookup(mapping: str, key: str) -> str:
    """An expression for an entry that, like nginx's variables, is empty if absent."""
    return f"{mapping}[?{quoted(key)}].orValue('')"


def is_within(networks: list[str]) -> str:
    return f"{networks}.exists(network, client.inCidr(network))"


_VERIFIED = "(has(client.cert.subject) ? 'SUCCESS' : 'NONE')"
_PORT = "request.headers['x-forwarded-port']"
_QUERY_MARK = "(request.rawQuery == '' ? '' : '?')"
_NAMES = {
    "request.host": ("host", "server_name"),
    "request.authority": ("http_host", "best_http_host"),
    "request.scheme": ("scheme", "pass_access_scheme"),
    "request.method": ("request_method",),
    "request.target": ("request_uri",),
    "request.target | urlencode": ("escaped_request_uri",),
    "request.path": ("uri", "document_uri"),
    "request.rawQuery": ("args", "query_string"),
    "request.id": ("req_id", "request_id"),
    "request.unixTime": ("msec",),
    "request.protocol": ("server_protocol",),
    "request.serviceName": ("service_name",),
    "request.servicePort": ("service_port",),
    "client.ip": ("remote_addr", "binary_remote_addr", "the_real_ip", "proxy_protocol_addr"),
    "request.headers['x-forwarded-for']": ("proxy_add_x_forwarded_for", "full_x_forwarded_for"),
    "(request.scheme == 'https' ? 'on' : '')": ("https",),
    "string(response.status)": ("status",),
    _QUERY_MARK: ("is_args",),
    _PORT: ("server_port", "pass_port", "pass_server_port"),
    _VERIFIED: ("ssl_client_verify",),
    lookup("request.headers", "content-type"): ("content_type",),
    lookup("request.headers", "content-length"): ("content_length",),
    lookup("claims", "sub"): ("remote_user",),
    lookup("client.cert", "subject"): ("ssl_client_s_dn",),
    lookup("client.cert", "issuer"): ("ssl_client_i_dn",),
    lookup("client.cert", "serial") + ".upperAscii()": ("ssl_client_serial",),
    lookup("client.cert", "escapedPem"): ("ssl_client_escaped_cert",),
}
EXPRESSIONS = {name: source for source, names in _NAMES.items() for name in names}
FAMILIES = {
    "http_": "request.headers",
    "cookie_": "request.cookies",
    "arg_": "request.query",
    "sent_http_": "response.headers",
    "upstream_http_": "response.headers",
}
# These are decoded, so they must be escaped again to stand in a URL.
_DECODED = ("request.path", "request.query[")
_PLAIN = ("request.host", "request.scheme")


class UnknownVariableError(ValueError):
    pass


def expression_of(name: str, names: Mapping[str, str] = _NO_NAMES) -> str:
    """The expression for `$name`. `names` adds variables, each with its expression."""
    if found := names.get(name) or EXPRESSIONS.get(name.lower()):
        return found
    for start, mapping in FAMILIES.items():
        if name.lower().startswith(start) and (key := name[len(start) :]):
            is_header = mapping.endswith(".headers")
            return lookup(mapping, key.lower().replace("_", "-") if is_header else key)
    raise UnknownVariableError(f"the variable ${name[:100]} is not supported")


def _pieces(text: str) -> Iterator[tuple[str, str]]:
    """Each stretch of plain text, with the variable that follows it, if any."""
    end = 0
    for found in _VARIABLE.finditer(text):
        yield text[end : found.start()], found[1] or found[2] or found[3]
        end = found.end()
    yield text[end:], ""


def template(
    text: str, names: Mapping[str, str] = _NO_NAMES, *, groups: bool = False, raw: bool = True
) -> str:
    """With `groups`, `$1` to `$9` are left for a `path` step.

    Unless `raw` is false, values bring their punctuation into a URL as it is.
    """
    result = ""
    for plain, name in _pieces(text):
        result += literal(plain)
        if groups and name in _GROUPS and name not in names:
            result += _GROUPS[name]
        elif name:
            source = expression_of(name, names)
            is_ready = not raw or source in _PLAIN or source.startswith(_DECODED)
            is_ready = is_ready or source.endswith("| urlencode")
            result += f"{{{{ {source}{'' if is_ready else ' | raw'} }}}}"
    return result


def expression(text: str, names: Mapping[str, str] = _NO_NAMES) -> str:
    terms = []
    for plain, name in _pieces(text):
        terms += [quoted(plain)] if plain else []
        terms += [expression_of(name, names).removesuffix(" | urlencode")] if name else []
    return " + ".join(terms) or "''"


def needs_response(text: str) -> bool:
    return any(_OF_RESPONSES.match(name) for _, name in _pieces(text))

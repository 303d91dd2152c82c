"""URLs that a policy has the proxy call."""

import re
from typing import Annotated
from urllib.parse import urlsplit

from phasegate_core.spec.fields import HeaderValue, Phase, checked

OWN_HOST = re.compile(r"https?://\{\{\s*request\.host\s*\}\}(?=[:/?]|$|\{\{)")
_TARGET_AFTER_HOST = re.compile(
    r"\{\{\s*request\.(?:target|path|originalPath)(?:\s*\|\s*raw)?\s*\}\}"
)


def check_url(url: str, _: Phase = "access") -> None:
    try:
        parts = urlsplit(url)
        is_whole = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        is_whole = False
    if not is_whole or not re.fullmatch(r"[!-~]+", url):
        raise ValueError("must be an http:// or https:// URL, in ASCII and without blanks")
    if "@" in parts.netloc or "#" in url:
        raise ValueError("cannot hold a user name, a password or a #")


def _check_url_template(source: str, _: Phase) -> None:
    url = _TARGET_AFTER_HOST.sub("/", OWN_HOST.sub("http://host", source.strip()))
    url = re.sub(r"\{\{.*?\}\}", "{", url, flags=re.DOTALL)
    if re.match(r"(?:[^/]*//)?[^/?]*\{", url):
        raise ValueError("its host must be written out, or be {{ request.host }}")
    check_url(url)


Url = Annotated[str, checked(check_url)]
UrlTemplate = Annotated[HeaderValue, checked(_check_url_template)]

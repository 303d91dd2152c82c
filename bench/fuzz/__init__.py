"""Fuzz targets for the parsing that is our own. Each module has `SEEDS` and `check(data)`."""

TARGETS = ("paths", "proxy_protocol", "templates", "annotations")

# Much of that parsing is regular expressions, whose branches give a fuzzer no guidance.
WORDS = [
    word.encode()
    for word in (
        *("0", "-1", "999999999", "9999999999", "0ms", "99999w", "1e999", "true", "null", "::/0"),
        *("/..", "/.", "//", "%2e", "%2F", "%5C", "%25", "%3B", "%", ";", "\\", "#", "?", "*", ","),
        *("{{", "}}", "{", "}", "$", "${", "$1", "$host", "$http_", "'", '"', "(", ")", "[", "]"),
        *("\r\n", "\n", "\t", " ", "\0", "é", "\u0663", "\u2028", "\U0001f600"),
        *("http://", ":", "@"),
    )
]

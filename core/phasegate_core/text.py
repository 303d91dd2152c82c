"""Users' text, on its way to a terminal or a log."""


def printable(text: str) -> str:
    """`text` on one line, with no control character for a terminal to obey."""
    return text if text.isprintable() else repr(text)[1:-1]

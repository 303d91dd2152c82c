"""Text with one entry to a line, as kept in a ConfigMap or Secret."""

from collections.abc import Iterator, Mapping


def text_of(key: str, data: bytes) -> str:
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError:
        raise ValueError(f"{key} is not UTF-8 text") from None


def numbered_lines(key: str, data: bytes) -> Iterator[tuple[int, str]]:
    """Each line without its outer blanks, except for empty lines and comments."""
    for number, line in enumerate(text_of(key, data).splitlines(), 1):
        if (entry := line.strip()) and entry[0] != "#":
            yield number, entry


def read_words(values: Mapping[str, bytes]) -> set[str]:
    """Every entry. A `#` after a blank starts a comment; one within a word does not."""
    return {
        entry.replace("\t#", " #").partition(" #")[0].rstrip()
        for key, data in values.items()
        for _, entry in numbered_lines(key, data)
    }

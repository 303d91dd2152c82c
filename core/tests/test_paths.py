import posixpath
from urllib.parse import unquote_to_bytes

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from phasegate_core.paths import BadPathError, decode_with_offsets, is_under, read_path

seeded = settings(max_examples=400, derandomize=True, deadline=None)

PIECES = ["/", "//", "admin", "a", ".", "..", "%2e", "%2F", "%5c", "\\", ";x", "%61", "%25", "é"]
paths = st.lists(st.sampled_from(PIECES), max_size=8).map(lambda p: ("/" + "".join(p)).encode())


@pytest.mark.parametrize(
    ("sent", "forwarded", "judged"),
    [
        ("/", "/", "/"),
        ("/a/b/", "/a/b/", "/a/b/"),
        ("/%61dmin", "/%61dmin", "/admin"),
        ("//a///b", "//a///b", "/a/b"),
        ("/a/./b/../c", "/a/c", "/a/c"),
        ("/a/%2E%2e/b", "/b", "/b"),
        ("/../../a", "/a", "/a"),
        ("/a/b/..", "/a/", "/a/"),
        ("/.well-known/..x", "/.well-known/..x", "/.well-known/..x"),
        ("/%252e%252e/a", "/%252e%252e/a", "/%2e%2e/a"),
        ("/100%", "/100%", "/100%"),
        ("/%C3%A9", "/%C3%A9", "/é"),
    ],
)
def test_the_backend_gets_the_bytes_and_guards_get_the_meaning(sent, forwarded, judged):
    path = read_path(sent.encode())
    assert (path.raw.decode(), path.text) == (forwarded, judged)


@pytest.mark.parametrize(
    "sent", [rb"/x\..\admin", b"/admin;v=1", b"/x/..;/admin", b"//host/admin", b"/x%5c..%5cadmin"]
)
def test_what_some_backend_takes_for_admin_is_among_the_readings(sent):
    path = read_path(sent)
    assert path.text != "/admin"
    assert "/admin" in path.other_readings


@pytest.mark.parametrize("sent", [b"/a#b", b"/a%00"])
def test_a_path_with_no_safe_reading_is_refused(sent):
    with pytest.raises(BadPathError):
        read_path(sent)


@seeded
@given(paths)
def test_reading_what_is_forwarded_gives_the_same_path(raw):
    path = read_path(raw)
    assert read_path(path.raw) == path


@seeded
@given(paths)
def test_a_backend_that_decodes_and_normalises_finds_one_of_the_readings(raw):
    path = read_path(raw)
    found = posixpath.normpath("/" + unquote_to_bytes(path.raw).decode().lstrip("/"))
    assert found in [text.rstrip("/") or "/" for text in (path.text, *path.other_readings)]


@seeded
@given(paths)
def test_offsets_lead_from_each_decoded_byte_back_to_its_spelling(raw):
    decoded, offsets = decode_with_offsets(raw)
    assert len(offsets) == len(decoded) + 1
    for position in range(len(decoded) + 1):
        assert decode_with_offsets(raw[offsets[position] :])[0] == decoded[position:]


@pytest.mark.parametrize(
    ("path", "prefix", "expected"),
    [
        ("/admin", "/admin", True),
        ("/ADMIN/x", "/admin/", True),
        ("/administrator", "/admin", False),
        ("/x/admin", "/admin", False),
        ("/anything", "/", True),
    ],
)
def test_under_matches_whole_segments_in_any_case(path, prefix, expected):
    assert is_under(path, prefix) is expected

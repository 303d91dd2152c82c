from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec import Struct

from phasegate_core.snapshot import Host, Location
from phasegate_proxy.router import Router


class Found(Struct):
    key: str
    location: Location


def router(hosts):
    return Router(hosts, lambda key, host, location: Found(key, location))


segments = st.lists(st.sampled_from(["a", "b", "ab", "aa"]), max_size=4)
paths = st.builds(
    lambda parts, slash: "/" + "/".join(parts + [""] * slash), segments, st.booleans()
)
locations = st.builds(Location, path=paths, match=st.sampled_from(["exact", "prefix"]))


def elements(path):
    return [element for element in path.split("/") if element]


@settings(max_examples=500, derandomize=True, deadline=None)
@given(st.lists(locations, max_size=8), paths)
def test_the_longest_match_wins_and_exact_beats_prefix(rules, path):
    def matches(rule):
        if rule.match == "exact":
            return rule.path == path
        return elements(path)[: len(elements(rule.path))] == elements(rule.path)

    best = max(
        filter(matches, rules),
        key=lambda rule: (len(elements(rule.path)), rule.match == "exact"),
        default=None,
    )
    found = router({"h": Host(locations=tuple(rules))}).find("h", path)
    assert (found.location if found.key == "h" else None) == best


def host(owner, *prefixes, fallback=False):
    return Host(
        owner=owner,
        locations=tuple(Location(path=prefix) for prefix in prefixes),
        fallback=Location(path="/") if fallback else None,
    )


def test_a_wildcard_covers_exactly_one_label():
    find = router({"*.example.com": host("a", "/")}).find
    names = ["x.example.com", "example.com", "x.y.example.com", ".example.com", ""]
    assert [find(name, "/").key for name in names] == ["*.example.com", "", "", "", ""]


def test_a_request_never_falls_through_to_another_namespace():
    hosts = {
        "own.example.com": host("a", "/x"),
        "other.example.com": host("b", "/x"),
        "*.example.com": host("a", "/y"),
        "*": host("a", "/z", fallback=True),
    }
    find = router(hosts).find
    assert [find("own.example.com", path).key for path in ("/x", "/y", "/z", "/q")] == [
        *("own.example.com", "*.example.com", "*", "*")
    ]
    assert [find("other.example.com", path).key for path in ("/y", "/z", "/q")] == ["", "", ""]

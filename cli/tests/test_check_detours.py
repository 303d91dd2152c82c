import pytest
from in_process import phasegate

from e2e.harness import manifests
from e2e.harness.manifests import HOST

OFFICE = {"name": "office", "ip": {"allow": ["10.0.0.0/8"]}}
STRIP = {"prefix": "/public", "to": "/"}


def at(path, **spec):
    name = path.strip("/") or "root"
    return manifests.policy(name, targetRefs=[{"name": "app", "path": path}], **spec)


def warnings(*objects):
    text = manifests.to_yaml(objects, manifests.service("web"), manifests.service("other"))
    result = phasegate("check", "-", stdin=text)
    assert result.exit_code == 0, result.output
    return [line for line in result.output.splitlines() if "is rewritten" in line]


def site(*rewrites, admin=None, public=None, admin_service="web"):
    return [
        manifests.ingress(paths={"/public": "web", "/admin": admin_service}),
        at("/public", rewrite=[{"path": rewrite} for rewrite in rewrites], **public or {}),
        at("/admin", **{"access": [OFFICE]} | (admin or {})),
    ]


def test_the_warning_gives_a_request_that_shows_the_hole():
    assert warnings(site(STRIP)) == [
        f"warning: standard input: Ingress demo/app: {HOST}/public/admin is rewritten to /admin,"
        " which location /admin of demo/app guards, without passing its office;"
        " add the guard here, or narrow the rewrite"
    ]


@pytest.mark.parametrize(
    ("objects", "example"),
    [
        (
            site({"prefix": "/public/old", "to": "/admin/new"}),
            "/public/old is rewritten to /admin/new",
        ),
        (site({"regex": "^/public(/|$)(.*)", "to": "/$2"}), "/public/admin is"),
        (site({"regex": "^/public(/.*)?", "to": "$1"}), "/public/admin is"),
        (site({"regex": r"^/public/v\d+/(a|b)/([a-z]+)", "to": "/$2"}), "/public/v1/a/admin is"),
        (site({"regex": r"/u/(\d+)$", "to": "/admin/$1"}), "/public/u/1 is rewritten to /admin/1"),
        (site({"prefix": "/public", "to": "/a"}, {"prefix": "/a", "to": "/"}), "/public/admin is"),
        (
            site(STRIP, admin={"rewrite": [{"path": {"prefix": "/admin", "to": "/inner"}}]}),
            "/public/inner is rewritten to /inner",
        ),
    ],
)
def test_holes(objects, example):
    (warning,) = warnings(objects)
    assert HOST + example in warning


@pytest.mark.parametrize(
    "objects",
    [
        site(STRIP, admin_service="other"),
        site(STRIP, public={"access": [{"ip": OFFICE["ip"]}]}),
        site(STRIP, public={"content": {"respond": {"body": "closed"}}}),
        site({"prefix": "/public", "to": "/administration"}),
        site({"regex": r"^/public/(\d+)", "to": "/$1"}),
        site({"regex": "^/public/(.*)", "to": "/$1", "redirect": 302}),
        site({"regex": r"^/public/\K(?<name>[[:digit:]]+)", "to": "/$1"}),
    ],
    ids=["backend", "same guard", "answered", "similar", "digits", "redirect", "PCRE"],
)
def test_no_hole(objects):
    assert warnings(objects) == []


def test_annotations():
    def ingress(name, path, **annotations):
        annotations = {
            f"nginx.ingress.kubernetes.io/{key.replace('_', '-')}": value
            for key, value in annotations.items()
        }
        kind = "ImplementationSpecific"
        return manifests.ingress(name, paths={path: "web"}, path_type=kind, annotations=annotations)

    office = {"allowlist_source_range": "10.0.0.0/8"}
    guarded = ingress("app", "/app(/|$)(.*)", rewrite_target="/$2", **office)
    assert warnings(guarded, ingress("health", "/app/health$", rewrite_target="/health")) == []
    (warning,) = warnings(guarded, ingress("open", "/open(/|$)(.*)", rewrite_target="/$2"))
    assert "Ingress demo/open" in warning

"""Images for a cluster that can reach no registry.

The product's image comes from the Dockerfile. Its base and the Redis image are stand-ins:
conda-forge's build of the program, over the few system programs that the official image also has.
"""

import os
import re
import shutil
import ssl
from pathlib import Path

import yaml

from e2e.harness.tools import REPOSITORY, prefix, tool
from e2e.pods.harness.commands import run

CHART = REPOSITORY / "charts" / "phasegate"
_VALUES = yaml.safe_load((CHART / "values.yaml").read_text())
_VERSION = yaml.safe_load((CHART / "Chart.yaml").read_text())["appVersion"]

PHASEGATE = f"{_VALUES['image']['repository']}:{_VERSION}"
REDIS = "{repository}:{tag}".format(**_VALUES["redis"]["image"])
PYTHON_PACKAGE = "python=3.14.8"
PAUSE = "localhost/pause:stand-in"
_PYTHON = "localhost/python:stand-in"
_AUTHORITIES = "/etc/ssl/certs/ca-certificates.crt"

# From Debian's essential packages, so every official image has them.
_PROGRAMS = "sh cat cut date getent grep rm sed seq sha1sum sleep sort timeout tr"
# The system libraries that a manylinux wheel may assume.
_LIBRARIES = "c.so.6 dl.so.2 gcc_s.so.1 m.so.6 pthread.so.0 rt.so.1 stdc++.so.6 util.so.1 z.so.1"


class Builder:
    """Builds with buildah, wholly inside `directory`. Each method returns an image archive."""

    def __init__(self, directory):
        self._directory = directory
        directory.mkdir()

    def pause(self):
        self._stand_in(PAUSE, None, 'ENTRYPOINT ["sleep", "infinity"]')
        return self._export(PAUSE)

    def redis(self):
        self._stand_in(REDIS, tool("redis-server").parents[1])
        return self._export(REDIS)

    def phasegate(self):
        with_pip = f"ENV PIP_CERT={_AUTHORITIES}\nRUN python -m ensurepip --default-pip"
        self._stand_in(_PYTHON, prefix(PYTHON_PACKAGE), with_pip)
        # pip in the build trusts the same authorities as this machine.
        authorities = os.environ.get("PIP_CERT") or ssl.get_default_verify_paths().cafile
        self._build(
            PHASEGATE,
            f"--build-arg=BASE={_PYTHON}",
            f"--volume={authorities}:{_AUTHORITIES}:ro",
            REPOSITORY,
        )
        return self._export(PHASEGATE)

    def _stand_in(self, image, software, instruction=""):
        context = self._path(image)
        root = context / "root"
        _copy_system_programs(root)
        if software:
            unused = shutil.ignore_patterns("include", "share", "conda-meta", "libpython*", "*.a")
            shutil.copytree(software, root / "usr/local", symlinks=True, ignore=unused)
        (context / "Dockerfile").write_text(
            f"FROM scratch\nCOPY root /\nENV PATH=/usr/local/bin:/bin\n{instruction}\n"
        )
        self._build(image, context)
        shutil.rmtree(context)

    def _build(self, image, *arguments):
        options = ("--isolation=chroot", "--pull-never", f"--cni-config-dir={self._directory}/cni")
        self._buildah("build", *options, f"--tag={image}", *arguments)

    def _export(self, image):
        archive = self._path(image).with_suffix(".tar")
        self._buildah("push", image, f"docker-archive:{archive}:{image}")
        return archive

    def _path(self, image):
        return self._directory / re.sub(r"\W", "-", image)

    def _buildah(self, *arguments):
        # buildah mounts things and keeps a cache in /var/lib; both end with this namespace.
        hide = 'mount --no-mtab -t tmpfs tmpfs /var/lib && exec "$@"'
        private = ["unshare", "--mount", "sh", "-c", hide, "-"]
        store = [f"--root={self._directory}/store", f"--runroot={self._directory}/run"]
        environment = os.environ | {"TMPDIR": str(self._directory)}
        run(*private, "buildah", *store, "--storage-driver=overlay", *arguments, env=environment)


def _copy_system_programs(root):
    programs = [Path(shutil.which(name, path="/usr/bin:/bin")) for name in _PROGRAMS.split()]
    libraries = _libraries_of(programs)
    system = next(path.parent for path in libraries if path.name == "libc.so.6")
    libraries |= {system / f"lib{name}" for name in _LIBRARIES.split()}
    copies = {root / "bin" / path.name: path for path in programs}
    copies |= {root / path.relative_to("/"): path for path in libraries}
    for copy, original in copies.items():
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(original, copy)
    (root / "etc").mkdir()
    (root / "etc/passwd").write_text("root:x:0:0::/root:/bin/sh\n")
    (root / "tmp").mkdir()
    (root / "tmp").chmod(0o1777)


def _libraries_of(programs):
    return {Path(path) for path in re.findall(r"(/\S+) \(0x", run("ldd", *programs).stdout)}

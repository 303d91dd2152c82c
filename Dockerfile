# Any glibc image with Python and pip. The CEL binding has no wheels for Python 3.15 or for musl.
ARG BASE=docker.io/library/python:3.14-slim

# The root file system will be read-only, so whatever is not compiled here is compiled at every
# start. That includes the standard library, which the official image ships as source only.
FROM ${BASE} AS compiled
RUN python -m compileall -q -j 0 -x '/(site-packages|tests?|idlelib|lib2to3|tkinter|turtledemo)/' \
    "$(python -c 'import sysconfig; print(sysconfig.get_path("stdlib"))')"

FROM compiled AS build
ENV PIP_ONLY_BINARY=:all: PIP_NO_CACHE_DIR=1 PIP_ROOT_USER_ACTION=ignore PIP_DISABLE_PIP_VERSION_CHECK=1
WORKDIR /src
COPY requirements/build.txt requirements/runtime.txt ./
# The Kubernetes client's generated classes are left as source: they are many, and hardly used.
# The pcre2 wheel brings 22 MB of C sources and manuals.
RUN pip install --no-compile --require-hashes -r build.txt \
 && python -m venv --without-pip /opt/phasegate \
 && pip --python /opt/phasegate install --no-compile --require-hashes -r runtime.txt \
 && rm -rf /opt/phasegate/src /opt/phasegate/share \
 && python -m compileall -q -j 0 -x '/kubernetes/(aio|client/(api|models))/' /opt/phasegate/lib
COPY . .
RUN pip wheel --no-deps --no-build-isolation --wheel-dir dist . \
 && pip --python /opt/phasegate install --no-index dist/*.whl

FROM compiled
COPY --from=build /opt/phasegate /opt/phasegate
# USER lets libraries name the user under any user id.
ENV PATH=/opt/phasegate/bin:$PATH USER=phasegate PYTHONUNBUFFERED=1
USER 65532:65532
EXPOSE 8080 8443 9090
ENTRYPOINT ["phasegate"]
CMD ["--help"]

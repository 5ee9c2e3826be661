# From the top of the repository: docker build -f deploy/Dockerfile -t msvd:0.1.0 .
FROM python:3.14-slim-trixie AS build
COPY pyproject.toml constraints.txt README.md /src/
COPY msvd /src/msvd
COPY pipeline /src/pipeline
RUN python -m venv /opt/msvd \
    && /opt/msvd/bin/pip install --no-cache-dir --constraint /src/constraints.txt "/src[all]"
# A family that the building machine cannot run is skipped, and compiled on first use instead.
RUN /opt/msvd/bin/msvd compile --family avx512 --family avx2

FROM python:3.14-slim-trixie
COPY --from=build /opt/msvd /opt/msvd
RUN useradd --uid 10001 --create-home msvd && install -d -o msvd /data
# With its caches under /tmp, the image runs as any user and with a read-only root.
ENV PATH=/opt/msvd/bin:$PATH XDG_CACHE_HOME=/tmp/cache MPLCONFIGDIR=/tmp/matplotlib
USER 10001
WORKDIR /data
CMD ["msvd", "--help"]

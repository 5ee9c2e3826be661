# From the top of the repository: docker build -f deploy/Dockerfile -t msvd:0.1.0 .
FROM python:3.14-slim-trixie AS build
COPY pyproject.toml constraints.txt README.md /src/
COPY msvd /src/msvd
COPY pipeline /src/pipeline
RUN python -m venv /opt/msvd \
    && /opt/msvd/bin/pip install --no-cache-dir --constraint /src/constraints.txt "/src[all]"

FROM python:3.14-slim-trixie
COPY --from=build /opt/msvd /opt/msvd
RUN useradd --uid 10001 --create-home msvd && install -d -o msvd /data
# Kernels are compiled for the processor they run on, so their cache is filled at run time.
# Keeping it under /tmp lets the image run as any user and with a read-only root.
ENV PATH=/opt/msvd/bin:$PATH NUMBA_CACHE_DIR=/tmp/numba MPLCONFIGDIR=/tmp/matplotlib
USER 10001
WORKDIR /data
CMD ["msvd", "--help"]

# From the repository's root:  docker build -f deploy/Dockerfile -t ranwatt .
FROM python:3.11-slim-bookworm AS build
ARG TORCH_INDEX=https://download.pytorch.org/whl/cpu
ENV PIP_NO_CACHE_DIR=1
WORKDIR /src
RUN python -m venv /opt/ranwatt

# PyPI's torch brings several gigabytes of CUDA, so the CPU build goes in first.
# The constraints give the versions that were tested, and install none of the development tools.
COPY requirements-dev.txt .
RUN /opt/ranwatt/bin/pip install --constraint requirements-dev.txt --index-url "$TORCH_INDEX" --no-deps torch
COPY . .
RUN /opt/ranwatt/bin/pip install --constraint requirements-dev.txt ".[postgres]"

FROM python:3.11-slim-bookworm
RUN useradd --uid 10001 --user-group --home-dir /var/lib/ranwatt --shell /usr/sbin/nologin ranwatt \
    && install --directory --owner ranwatt --group ranwatt /var/lib/ranwatt
COPY --from=build /opt/ranwatt /opt/ranwatt
ENV PATH=/opt/ranwatt/bin:$PATH PYTHONUNBUFFERED=1
# The user is given by number, so that Kubernetes can verify that it is not root.
USER 10001:10001
WORKDIR /var/lib/ranwatt
VOLUME /var/lib/ranwatt
CMD ["ranwatt-xapp", "serve", "--state", "/var/lib/ranwatt"]

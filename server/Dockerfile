# cosyvoice-serve for an NVIDIA GPU. From the repository's root:
#   docker build -f server/Dockerfile -t cosyvoice-vllm:0.2.1 .
# The CUDA libraries come with the Python packages, and the driver from the host.
FROM python:3.11-slim-bookworm

# Triton compiles a small C launcher for each kernel, at run time.
# hadolint ignore=DL3008
RUN apt-get update \
    && apt-get install -y --no-install-recommends g++ \
    && rm -rf /var/lib/apt/lists/*

WORKDIR /src
COPY . .
RUN pip install --no-cache-dir uv==0.13.15 \
    && uv pip install --system --no-cache --compile-bytecode -c requirements/gpu.txt ".[gpu,ja]" \
    && useradd --uid 1000 --home-dir /data --create-home cosyvoice

# The home folder holds the downloaded model, the caches and the stored voices.
USER 1000
WORKDIR /data
VOLUME /data
ENV HOME=/data \
    COSYVOICE_HOST=0.0.0.0 \
    COSYVOICE_HTTP_PORT=8000 \
    COSYVOICE_VOICE_DIR=/data/voices \
    NVIDIA_DRIVER_CAPABILITIES=compute,utility

EXPOSE 8000 50000
ENTRYPOINT ["cosyvoice-serve"]

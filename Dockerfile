# Targets: operator (the default), runner and runner-gpu. See docs/install.md.
ARG BASE=python:3.11-slim
ARG GPU_BASE=vllm/vllm-openai:v0.35.0

FROM ${BASE} AS wheel
WORKDIR /source
COPY pyproject.toml README.md ./
COPY operator operator
COPY scorers scorers
RUN python3 -m pip wheel --quiet --no-deps --wheel-dir /build .
COPY constraints.txt scripts/install-in-image /build/

# The operator, `goldgate fetch`, and Ray for the endpoint and agent engines.
FROM ${BASE} AS operator
RUN --mount=type=bind,from=wheel,source=/build,target=/build \
    sh /build/install-in-image s3,gs,parquet,postgres --constraint /build/constraints.txt
USER 65532:65532
WORKDIR /home/goldgate
ENTRYPOINT ["goldgate"]

# Adds the transformers engine.
FROM operator AS runner
ARG PIP_EXTRA_INDEX_URL
USER 0
RUN --mount=type=bind,from=wheel,source=/build,target=/build \
    sh /build/install-in-image transformers --constraint /build/constraints.txt
USER 65532:65532

# The vllm and transformers engines on CUDA. vLLM's image has chosen the versions.
FROM ${GPU_BASE} AS runner-gpu
USER 0
# Given torch as a dependency, pip would replace the NCCL that this image has put in place of torch's.
# The import fails the build if the engine does not load on this image's Python and libraries.
RUN --mount=type=bind,from=wheel,source=/build,target=/build \
    sh /build/install-in-image s3,gs,parquet,postgres \
    && python3 -m pip install --quiet --no-cache-dir --root-user-action ignore \
        --no-deps --constraint /build/constraints.txt peft accelerate \
    && python3 -c "import goldgate.replay.engines.transformers.chat"
USER 65532:65532
WORKDIR /home/goldgate
ENTRYPOINT ["goldgate"]

FROM operator

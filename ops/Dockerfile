# From the top of the repository: docker build -f ops/Dockerfile --target cpu .   (or --target code, or gpu)
FROM python:3.11-slim AS base
ENV PATH=/opt/rewardline/bin:$PATH PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1 PYTHONUNBUFFERED=1
# curl is for the health checks. A new volume takes its owner from the folder that it covers.
RUN apt-get update && apt-get install -y --no-install-recommends curl && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --create-home rewardline \
    && install -d -o rewardline -g rewardline /home/rewardline/.cache
WORKDIR /src
RUN python -m venv /opt/rewardline

FROM base AS wheel
COPY pyproject.toml README.md ./
COPY rewardline rewardline
COPY pipeline pipeline
COPY workers workers
COPY gpu_workers gpu_workers
COPY migrations migrations
RUN pip wheel --no-deps --wheel-dir /wheel .

FROM base AS gpu
# torch.compile builds its kernels with the system's compiler.
RUN apt-get update && apt-get install -y --no-install-recommends g++ && rm -rf /var/lib/apt/lists/*
# vLLM cannot have the versions in requirements.lock.
COPY ops/gpu-constraints.txt ./
RUN pip install -c gpu-constraints.txt torch transformers
ARG PACKAGES=""
COPY --from=wheel /wheel /wheel
RUN pip install -c gpu-constraints.txt "$(echo /wheel/*.whl)[gpu,postgres]" $PACKAGES
USER 10001
WORKDIR /home/rewardline
CMD ["rewardline", "--help"]

FROM base AS cpu
COPY requirements.lock ./
RUN pip install --no-deps -r requirements.lock
# What the user's functions import.
ARG PACKAGES=""
COPY --from=wheel /wheel /wheel
RUN pip install -c requirements.lock "$(echo /wheel/*.whl)[postgres]" $PACKAGES
USER 10001
WORKDIR /home/rewardline
CMD ["rewardline", "--help"]

FROM cpu AS code
USER root
RUN apt-get update && apt-get install -y --no-install-recommends g++ libseccomp2 && rm -rf /var/lib/apt/lists/*
USER 10001

# What a build with no --target makes.
FROM cpu

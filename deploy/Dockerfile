# Build from the repository's root: docker build -f deploy/Dockerfile --target server .
FROM python:3.11-slim-bookworm AS base
ENV PATH=/opt/mlpserve/bin:$PATH \
    PIP_NO_CACHE_DIR=1 \
    PIP_DISABLE_PIP_VERSION_CHECK=1 \
    ORT_DISABLE_TELEMETRY=1 \
    MLPSERVE_MODELS=/models \
    MLPSERVE_HOST=0.0.0.0
# A new volume takes its owner from the folder that it covers, so user 10001 can write to it.
RUN useradd --uid 10001 --user-group --no-create-home --home-dir /tmp mlpserve \
    && install --directory --owner mlpserve --group mlpserve /models \
    && install --directory --owner mlpserve --group mlpserve --mode 700 /records \
    && python -m venv /opt/mlpserve
COPY . /src
RUN pip install --constraint /src/requirements.txt "/src[buckets,tracing]"
ENTRYPOINT ["mlpserve"]

FROM base AS trainer
RUN pip install --constraint /src/requirements.txt "/src[train]"
USER 10001:10001
CMD ["demo", "--train-only", "--models", "/models"]

FROM base AS server
USER 10001:10001
EXPOSE 8000 8001
HEALTHCHECK --interval=5s --timeout=5s --start-period=60s CMD ["python", "-c", \
    "import http.client, sys; c = http.client.HTTPConnection('127.0.0.1', 8000); c.request('GET', '/health/ready'); sys.exit(c.getresponse().status != 200)"]
CMD ["serve"]

# CUDA and cuDNN come from pip, so the host needs only the driver and NVIDIA's container toolkit.
FROM server AS gpu
USER 0:0
RUN pip uninstall -y onnxruntime onnxruntime-gpu && pip install "onnxruntime-gpu[cuda,cudnn]==1.32.*"
USER 10001:10001
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility

# The last stage is what a build with no --target makes.
FROM server

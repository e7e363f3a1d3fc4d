FROM python:3.11.13-slim-bookworm

ENV PYTHONUNBUFFERED=1 \
    ROWAN_HEALTH_ADDRESS=0.0.0.0:8080 \
    ROWAN_METRICS_ADDRESS=0.0.0.0:9464

RUN useradd --create-home --uid 10001 rowan && install --directory --owner rowan /workspaces

# The library first, so that an edit to the worker's own code rebuilds only the last layers.
COPY pyproject.toml constraints.txt README.md LICENSE /src/
COPY rowan_temporal /src/rowan_temporal
RUN pip install --no-cache-dir --constraint /src/constraints.txt '/src[all]'

WORKDIR /app
COPY worker.py ./
COPY workflows workflows
COPY activities activities

USER 10001
EXPOSE 8080 9464
HEALTHCHECK --interval=10s --timeout=8s --start-period=30s \
    CMD ["python", "-c", "import urllib.request; urllib.request.urlopen('http://127.0.0.1:8080/ready')"]
CMD ["python", "worker.py"]

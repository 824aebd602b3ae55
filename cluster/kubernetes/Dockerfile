# From the repository's root: docker build -f cluster/kubernetes/Dockerfile -t IMAGE .
FROM python:3.12-slim

COPY pyproject.toml README.md /opt/lexwalk/
COPY pipeline /opt/lexwalk/pipeline
RUN pip install --no-cache-dir "/opt/lexwalk[s3]" && useradd --create-home --uid 1000 lexwalk

# Lexwalk runs BLAS on one thread per task.
ENV OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1
USER 1000
WORKDIR /home/lexwalk

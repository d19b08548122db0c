# Build from the top of the repository: docker build -f docker/Dockerfile .
FROM python:3.13-slim
COPY pyproject.toml README.md LICENSE /source/
COPY streamguard /source/streamguard
COPY sql /source/sql
RUN pip install --no-cache-dir /source && rm -r /source \
    && useradd --uid 10001 --create-home guard && install -d -o guard /data
COPY docker/feed.py docker/retrainer.py docker/spec.toml /app/
USER guard
# The kernels are compiled into the image, under the user's home.
RUN python -c "from streamguard.recording import load_kernels; load_kernels()"
WORKDIR /data
CMD ["streamguard", "--help"]

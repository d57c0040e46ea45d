# From the checkout's root: docker build -f deploy/Dockerfile -t wakeline:0.1.0 .
FROM python:3.11-slim AS build
WORKDIR /source
COPY pyproject.toml setup.py constraints.txt README.md LICENSE ./
# src/ holds only links to the other three folders.
COPY src src
COPY events events
COPY projections projections
COPY services services
# An agent needs fsspec's package for each remote scheme, such as s3fs or gcsfs.
ARG MORE_PACKAGES=""
RUN python -m venv /app \
    && /app/bin/pip install --no-cache-dir -c constraints.txt ".[remote-models]" $MORE_PACKAGES

FROM python:3.11-slim
COPY --from=build /app /app
RUN install -d -o 1000 -g 1000 /data
ENV PATH=/app/bin:$PATH WAKELINE_DATA_DIR=/data/wakeline
USER 1000:1000
ENTRYPOINT ["wakeline"]

# The image for the step `ray`.
FROM python:3.11-slim
RUN python -m venv /ray && /ray/bin/pip install --no-cache-dir 'ray[default]==2.61.0'
# With its statistics off, Ray still reports that they are off, unless it has no address for that.
# It also asks three clouds' metadata services where it runs, unless it finds this file.
RUN echo '{}' >/root/ray_bootstrap_config.yaml
ENV PATH=/ray/bin:$PATH HOME=/root RAY_USAGE_STATS_ENABLED=0 RAY_USAGE_STATS_REPORT_URL=none

# One image for the head, the workers and the API. From the repository's root:
#   docker build -f cluster/deploy/Dockerfile --build-arg APP=examples -t agentruntime-app:1 .
FROM python:3.11-slim

# KubeRay's probes call wget.
RUN apt-get update && apt-get install -y --no-install-recommends wget && rm -rf /var/lib/apt/lists/*

COPY . /src
RUN pip install --no-cache-dir /src && rm -rf /src

# The folder that holds your app, and its requirements.txt if it has one.
ARG APP=examples
COPY ${APP} /app
RUN if [ -f /app/requirements.txt ]; then pip install --no-cache-dir -r /app/requirements.txt; fi

# Without that file, Ray's head asks cloud metadata addresses where it is running.
RUN useradd --create-home --uid 1000 ray && echo '{}' > /home/ray/ray_bootstrap_config.yaml
USER 1000
WORKDIR /home/ray

# Ray sends one report even with usage statistics off, unless it has nowhere to send it.
ENV RAY_USAGE_STATS_ENABLED=0
ENV RAY_USAGE_STATS_REPORT_URL=nowhere
ENV RAY_AUTH_MODE=token
# The head would otherwise remember 100,000 of each, and grow for weeks.
ENV RAY_task_events_max_num_task_in_gcs=5000
ENV RAY_maximum_gcs_destroyed_actor_cached_count=500
ENV RAY_maximum_gcs_dead_worker_cached_count=500
ENV RAY_ROTATION_MAX_BYTES=33554432
ENV RAY_ROTATION_BACKUP_COUNT=2

ENV AGENT_RUNTIME_APP=/app/quickstart.py
ENV AGENT_RUNTIME_HOST=0.0.0.0
EXPOSE 8088
CMD ["agentruntime", "serve"]

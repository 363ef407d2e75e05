# A whole cluster on one Docker host. Set the variables marked `:?` first: see docs/deploying.md.
name: agentruntime

x-node: &node
  image: agentruntime-app:${APP_TAG:-1}
  build:
    context: ../..
    dockerfile: cluster/deploy/Dockerfile
    args:
      APP: ${APP_FOLDER:-examples}
  # A Ray node that loses its head ends, and so does `serve`. Starting them again is all the recovery there is.
  restart: always
  init: true
  shm_size: 1gb
  environment: &environment
    RAY_AUTH_TOKEN: ${RAY_AUTH_TOKEN:?a random secret}
    AWS_ENDPOINT_URL: http://minio:9000
    AWS_DEFAULT_REGION: us-east-1
    AWS_ACCESS_KEY_ID: agentruntime
    AWS_SECRET_ACCESS_KEY: ${MINIO_PASSWORD:?a random secret}
    OPENAI_API_KEY: ${OPENAI_API_KEY:-}

services:
  head:
    <<: *node
    command: ray start --head --port=6379 --num-cpus=0 --dashboard-host=0.0.0.0 --metrics-export-port=8080 --block
    ports: ["127.0.0.1:8265:8265"]
    healthcheck:
      test: ray health-check --address=127.0.0.1:6379
      interval: 10s
      start_period: 30s

  worker:
    <<: *node
    command: ray start --address=head:6379 --metrics-export-port=8080 --block
    deploy:
      replicas: 2
    depends_on:
      head: {condition: service_healthy}

  api:
    <<: *node
    # A node with no CPUs holds no actors, so stopping this container disturbs no other API's work.
    command:
      - sh
      - -c
      - ray start --address=head:6379 --num-cpus=0 --metrics-export-port=8080 && exec agentruntime serve --ray-address=head:6379
    environment:
      <<: *environment
      AGENT_RUNTIME_APP: /app/${APP_FILE:-quickstart.py}
      AGENT_RUNTIME_DATABASE_URL: postgresql://agentruntime:${POSTGRES_PASSWORD:?a random secret}@postgres/agentruntime
      AGENT_RUNTIME_BLOB_URL: s3://agentruntime/blobs
      AGENT_RUNTIME_REDIS_URL: redis://redis:6379
      AGENT_RUNTIME_ADMIN_TOKEN: ${AGENT_RUNTIME_ADMIN_TOKEN:?a random secret}
      AGENT_RUNTIME_DEVELOPER_TOKEN: ${AGENT_RUNTIME_DEVELOPER_TOKEN:?a random secret}
      AGENT_RUNTIME_GRACE_SECONDS: "120"
    stop_grace_period: 140s
    ports: ["127.0.0.1:8088:8088"]
    healthcheck:
      test: wget -q -O /dev/null http://127.0.0.1:8088/readyz
      interval: 5s
      start_period: 60s
    depends_on:
      head: {condition: service_healthy}
      postgres: {condition: service_healthy}
      minio: {condition: service_started}

  postgres:
    image: postgres:18
    restart: always
    # Failed statements would put users' content in the log.
    command: postgres -c max_connections=300 -c log_min_error_statement=panic -c log_error_verbosity=terse
    environment:
      POSTGRES_USER: agentruntime
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?a random secret}
    volumes: ["postgres:/var/lib/postgresql"]
    healthcheck:
      test: pg_isready -h 127.0.0.1 -U agentruntime
      interval: 5s

  minio:
    image: ${MINIO_IMAGE:-minio/minio}
    restart: always
    entrypoint: ["sh", "-c", "mkdir -p /data/agentruntime && exec minio server /data"]
    environment:
      MINIO_ROOT_USER: agentruntime
      MINIO_ROOT_PASSWORD: ${MINIO_PASSWORD:?a random secret}
      MINIO_UPDATE: "off"
    volumes: ["minio:/data"]

  redis:
    image: redis:8
    restart: always
    command: redis-server --save ""

volumes:
  postgres:
  minio:

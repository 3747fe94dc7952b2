# docs/deployment.md has the steps. Secrets and settings come from the environment or from .env.
name: fusewright

x-environment: &environment
  FUSEWRIGHT_DATABASE_URL: postgresql://fusewright@postgres:5432/fusewright
  PGPASSWORD: ${POSTGRES_PASSWORD:?make one with `openssl rand -hex 24`}
  FUSEWRIGHT_BROKER_URL: redis://:${REDIS_PASSWORD:?make one with `openssl rand -hex 24`}@redis:6379/0
  # Those without a value are passed on if they are set.
  FUSEWRIGHT_BLOB_URL:
  AWS_ACCESS_KEY_ID:
  AWS_SECRET_ACCESS_KEY:
  AWS_SESSION_TOKEN:
  AWS_REGION:
  AWS_ENDPOINT:
  AWS_ALLOW_HTTP:
  FUSEWRIGHT_MAX_UPLOAD_MB:
  FUSEWRIGHT_MAX_QUEUED_JOBS:
  FUSEWRIGHT_REQUESTS_PER_MINUTE:
  FUSEWRIGHT_JOB_MEMORY_MB:
  FUSEWRIGHT_JOB_TIMEOUT_S:
  FUSEWRIGHT_LEASE_S:
  FUSEWRIGHT_MAX_ATTEMPTS:
  FUSEWRIGHT_WEBHOOK_HOSTS:
  FUSEWRIGHT_WEBHOOK_SECRET:
  FUSEWRIGHT_RETENTION_DAYS:
  FUSEWRIGHT_BLOB_GRACE_S:
  FORWARDED_ALLOW_IPS:

x-fusewright: &fusewright
  build:
    context: .
    target: service
    args:
      EXTRAS: ${FUSEWRIGHT_EXTRAS:-}
  environment: *environment
  volumes:
    - data:/var/lib/fusewright
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-long-running: &long-running
  <<: *fusewright
  restart: unless-stopped
  depends_on:
    migrate:
      condition: service_completed_successfully
    redis:
      condition: service_healthy

services:
  api:
    <<: *long-running
    command: [serve, --host, 0.0.0.0, --port, "8000", --workers, "0"]
    ports:
      - ${FUSEWRIGHT_LISTEN:-127.0.0.1:8000}:8000
    healthcheck:
      test:
        - CMD
        - python3
        - -c
        - import http.client as h; c = h.HTTPConnection("127.0.0.1:8000"); c.request("GET", "/readyz"); exit(c.getresponse().status != 200)
      interval: 15s
      timeout: 10s
      start_period: 30s

  worker: &worker
    <<: *long-running
    command: [worker]
    environment: &worker-environment
      <<: *environment
      FUSEWRIGHT_ALIVE_FILE: /tmp/alive
    stop_grace_period: 20s
    healthcheck:
      test: [CMD-SHELL, "find $$FUSEWRIGHT_ALIVE_FILE -mmin -1 | grep -q ."]
      interval: 15s
      start_period: 30s

  worker-gpu:
    <<: *worker
    profiles: [gpu]
    build:
      context: .
      target: service
      args:
        GPU: "1"
    environment:
      <<: *worker-environment
      FUSEWRIGHT_WORKER_TARGETS: tensorrt
      LD_LIBRARY_PATH: "\
        /opt/fusewright/lib/python3.11/site-packages/nvidia/cu13/lib:\
        /opt/fusewright/lib/python3.11/site-packages/nvidia/cudnn/lib:\
        /opt/fusewright/lib/python3.11/site-packages/tensorrt_libs"
    deploy:
      resources:
        reservations:
          devices:
            - { driver: nvidia, count: 1, capabilities: [gpu] }

  migrate:
    <<: *fusewright
    command: [migrate]
    depends_on:
      postgres:
        condition: service_healthy

  postgres:
    image: postgres:15
    restart: unless-stopped
    environment:
      POSTGRES_USER: fusewright
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD}
    volumes:
      - postgres:/var/lib/postgresql/data
    healthcheck:
      # Over TCP, since the server that sets a new volume up answers on the socket too.
      test: [CMD, pg_isready, --host, 127.0.0.1, --port, "5432", --username, fusewright]
      interval: 5s
      retries: 12

  # It holds only wake-ups and rate counts, so it stores nothing.
  redis:
    image: redis:7
    restart: unless-stopped
    command: [redis-server, --port, "6379", --save, "", --requirepass, "${REDIS_PASSWORD}"]
    environment:
      REDISCLI_AUTH: ${REDIS_PASSWORD}
    healthcheck:
      test: [CMD-SHELL, "redis-cli -p 6379 ping | grep -q PONG"]
      interval: 5s
      retries: 12

volumes:
  data:
  postgres:

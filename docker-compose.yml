# Copy .env.example to .env, fill it in, and run `docker compose up --build --wait`. See docs/guides/docker-compose.md.
name: rewardline

x-daemon: &daemon
  restart: unless-stopped
  init: true
  security_opt: ["no-new-privileges:true"]
  logging:
    driver: json-file
    options: {max-size: 20m, max-file: "5"}

x-probe: &probe
  interval: 10s
  timeout: 5s
  retries: 3
  start_period: 60s

x-build: &build
  context: .
  dockerfile: ops/Dockerfile
  target: cpu
  args:
    PACKAGES: ${PACKAGES:-}

x-environment: &environment
  REWARDLINE_DATABASE_URL: postgresql://rewardline@postgres:5432/rewardline
  # Outside the URL, where any character will do.
  PGPASSWORD: ${POSTGRES_PASSWORD:?set it in .env, as .env.example says}
  REWARDLINE_BROKER_URL: redis://:${REDIS_PASSWORD:?set it in .env, as .env.example says}@redis:6379/0
  REWARDLINE_LOG_FORMAT: ${REWARDLINE_LOG_FORMAT:-json}

x-config-file: &config-file --config=/config/${CONFIG_FILE:-rewards.yaml}

x-config-folder: &config-folder
  type: bind
  source: ${CONFIG_FOLDER:-./ops/examples/quickstart}
  target: /config
  read_only: true
  bind: {create_host_path: false}

x-rewardline: &rewardline
  <<: *daemon
  build: *build
  cap_drop: [ALL]
  environment: *environment
  volumes: [*config-folder]
  # Longer than the 25 s in which a worker finishes what it holds.
  stop_grace_period: 40s
  depends_on:
    migrate: {condition: service_completed_successfully}
    postgres: {condition: service_healthy}
    redis: {condition: service_healthy}

# A worker touches this file each second in which it has renewed its leases.
x-heartbeat: &heartbeat
  <<: *probe
  test: [CMD-SHELL, 'find "$$REWARDLINE_HEARTBEAT_FILE" -newermt "10 seconds ago" | grep -q .']

x-worker: &worker
  <<: *rewardline
  env_file:
    - {path: .env.workers, required: false}
  environment:
    <<: *environment
    REWARDLINE_HEARTBEAT_FILE: /tmp/heartbeat
  extra_hosts: ["host.docker.internal:host-gateway"]
  healthcheck: *heartbeat

services:
  redis:
    <<: *daemon
    image: redis:7
    user: redis
    environment:
      REDISCLI_AUTH: ${REDIS_PASSWORD:?set it in .env, as .env.example says}
    # Nothing is saved: all work is in PostgreSQL, and workers fill an empty Redis again.
    # Compose cannot escape the password for the broker's URL, so one that would break it is refused.
    command:
      - sh
      - -c
      - |
        case "$$REDISCLI_AUTH" in *[!A-Za-z0-9._~+=-]*)
          echo 'REDIS_PASSWORD goes into a URL: use only letters, digits and . _ ~ + = -' >&2
          exit 2
        esac
        exec redis-server --bind 0.0.0.0 --port 6379 --save '' --requirepass "$$REDISCLI_AUTH"
    ports: ["${PUBLISH_ADDRESS:-127.0.0.1}:${REDIS_PORT:-6379}:6379"]
    healthcheck:
      <<: *probe
      test: [CMD-SHELL, "redis-cli -h 127.0.0.1 -p 6379 ping | grep -q PONG"]

  postgres:
    <<: *daemon
    image: postgres:17
    user: postgres
    environment:
      POSTGRES_USER: rewardline
      POSTGRES_DB: rewardline
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set it in .env, as .env.example says}
    command: [postgres, -p, "5432", -c, max_connections=500, -c, shared_buffers=1GB, -c, max_wal_size=4GB]
    shm_size: 1gb
    stop_grace_period: 60s
    volumes: ["postgres:/var/lib/postgresql/data"]
    ports: ["${PUBLISH_ADDRESS:-127.0.0.1}:${POSTGRES_PORT:-5432}:5432"]
    healthcheck:
      <<: *probe
      # Over TCP, since the server that the image starts to create the database listens only on a socket.
      test: [CMD, pg_isready, -h, 127.0.0.1, -p, "5432", -U, rewardline]

  migrate:
    <<: *rewardline
    command: [rewardline, migrate]
    restart: "no"
    depends_on:
      postgres: {condition: service_healthy}

  rules:
    <<: *worker
    command: [rewardline, worker, *config-file, --kind=rules]

  judge:
    <<: *worker
    command: [rewardline, worker, *config-file, --kind=judge]

  aggregator:
    <<: *worker
    command: [rewardline, worker, *config-file, --kind=aggregator]

  # It confines programs with Landlock and seccomp, which need no privilege in a container.
  code:
    <<: *worker
    profiles: [code]
    build:
      <<: *build
      target: code
    command: [rewardline, worker, *config-file, --kind=code]

  gpu:
    <<: *worker
    profiles: [gpu]
    build:
      <<: *build
      target: gpu
    command: [rewardline, worker, *config-file, --kind=gpu, "--model=${GPU_MODEL:-}"]
    volumes: [*config-folder, "models:/home/rewardline/.cache"]
    shm_size: 8gb
    deploy:
      resources:
        reservations:
          devices:
            - {driver: nvidia, device_ids: ["${GPU_DEVICE:-0}"], capabilities: [gpu]}
    healthcheck:
      <<: *heartbeat
      start_period: 30m  # the first start downloads the model

  gateway:
    <<: *rewardline
    command: [rewardline, serve, *config-file, --host=0.0.0.0, --port=8080]
    environment:
      <<: *environment
      REWARDLINE_TOKEN: ${REWARDLINE_TOKEN:?set it in .env, as .env.example says}
    ports: ["${PUBLISH_ADDRESS:-127.0.0.1}:${GATEWAY_PORT:-8080}:8080"]
    healthcheck:
      <<: *probe
      test: [CMD, curl, -fsS, --noproxy, "*", "http://127.0.0.1:8080/health"]

  viewer:
    <<: *rewardline
    command: [rewardline, view, --host=0.0.0.0, --port=7373]
    environment:
      <<: *environment
      REWARDLINE_TOKEN: ${REWARDLINE_TOKEN:?set it in .env, as .env.example says}
    ports: ["${PUBLISH_ADDRESS:-127.0.0.1}:${VIEWER_PORT:-7373}:7373"]
    healthcheck:
      <<: *probe
      test: [CMD, curl, -fsS, --noproxy, "*", "http://127.0.0.1:7373/health"]

  flower:
    <<: *rewardline
    command: [rewardline, flower, *config-file, --host=0.0.0.0, --port=5555]
    environment:
      <<: *environment
      REWARDLINE_FLOWER_PASSWORD: ${REWARDLINE_FLOWER_PASSWORD:?set it in .env, as .env.example says}
    ports: ["${PUBLISH_ADDRESS:-127.0.0.1}:${FLOWER_PORT:-5555}:5555"]
    healthcheck:
      <<: *probe
      test: [CMD, curl, -fsS, --noproxy, "*", "http://127.0.0.1:5555/healthcheck"]

  metrics:
    <<: *rewardline
    command: [rewardline, metrics, --host=0.0.0.0, --port=9464]
    ports: ["${PUBLISH_ADDRESS:-127.0.0.1}:${METRICS_PORT:-9464}:9464"]
    healthcheck:
      <<: *probe
      test: [CMD, curl, -fsS, --noproxy, "*", -o, /dev/null, "http://127.0.0.1:9464/metrics"]

volumes:
  postgres:
  models:

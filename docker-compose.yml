# PostgreSQL, Temporal, its UI and the workers, on one machine. See docs/deployment.md.
name: rowan

x-password: &password ${POSTGRES_PASSWORD:-for-loopback-only}

x-admin-job: &admin-job
  image: temporalio/admin-tools:1.31.0
  entrypoint: [/bin/sh]
  restart: on-failure:5
  volumes: [./deploy:/deploy:ro]

services:
  postgres:
    image: postgres:16.10
    restart: unless-stopped
    # Temporal's services and each worker keep a pool of connections.
    command: [postgres, -c, max_connections=300]
    environment:
      POSTGRES_USER: rowan
      POSTGRES_PASSWORD: *password
      POSTGRES_DB: rowan
    ports: ["127.0.0.1:5432:5432"]
    volumes:
      - postgres:/var/lib/postgresql/data
      - ./deploy/databases.sql:/docker-entrypoint-initdb.d/databases.sql:ro
    healthcheck:
      # Over TCP, which the image keeps closed until its init scripts have run.
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, rowan]
      interval: 2s
      retries: 60

  temporal-schema:
    <<: *admin-job
    command: [/deploy/schema.sh]
    environment:
      SQL_PASSWORD: *password
    depends_on:
      postgres: {condition: service_healthy}

  temporal:
    image: temporalio/server:1.31.0
    restart: unless-stopped
    environment:
      DB: postgres12
      DB_PORT: "5432"
      POSTGRES_SEEDS: postgres
      POSTGRES_USER: rowan
      POSTGRES_PWD: *password
      BIND_ON_IP: 0.0.0.0
      DYNAMIC_CONFIG_FILE_PATH: /etc/temporal/config/dynamicconfig/rowan.yaml
    ports: ["127.0.0.1:7233:7233"]
    volumes: [./deploy/dynamic-config.yaml:/etc/temporal/config/dynamicconfig/rowan.yaml:ro]
    healthcheck:
      test: [CMD, nc, -z, 127.0.0.1, "7233"]
      interval: 2s
      retries: 90
    depends_on:
      temporal-schema: {condition: service_completed_successfully}

  temporal-namespace:
    <<: *admin-job
    command: [/deploy/namespace.sh]
    environment:
      TEMPORAL_ADDRESS: temporal:7233
      TEMPORAL_NAMESPACE: default
    depends_on:
      temporal: {condition: service_healthy}

  temporal-ui:
    image: temporalio/ui:2.49.1
    restart: unless-stopped
    environment:
      TEMPORAL_ADDRESS: temporal:7233
    ports: ["127.0.0.1:8233:8080"]
    depends_on:
      temporal: {condition: service_healthy}

  # It publishes no port, so that `--scale worker=N` works. Its health check is in the Dockerfile.
  worker:
    build: .
    restart: unless-stopped
    init: true
    deploy: {replicas: 2}
    # Model keys and PAYMENTS_URL.
    env_file: [{path: .env, required: false}]
    environment:
      ROWAN_STORE: postgresql://rowan:${POSTGRES_PASSWORD:-for-loopback-only}@postgres:5432/rowan
      ROWAN_GRACE: "30"
      # Docker lets no sandbox start in a container, so commands are confined by the container alone. They can then
      # read this worker's keys and reach the store. Remove this line to have a person approve every command instead.
      ROWAN_SANDBOX: none
      TEMPORAL_ADDRESS: temporal:7233
      TEMPORAL_NAMESPACE: default
    # Longer than ROWAN_GRACE and the 10 s that a worker may need after it.
    stop_grace_period: 45s
    volumes: [workspaces:/workspaces]
    depends_on:
      temporal-namespace: {condition: service_completed_successfully}

volumes:
  postgres:
  workspaces:

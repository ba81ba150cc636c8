# Airflow with pca-ops and a PostgreSQL warehouse of synthetic data, for trying things out on one machine.
#
#   docker compose up --build --detach
#   docker compose exec api-server cat /secrets/admin    # the password of admin at http://127.0.0.1:8080
#
# Every password and key is drawn at random on the first start, and kept in the volume `secrets`.
name: pca-ops

x-airflow: &airflow
  build:
    context: .
    dockerfile: compose/Dockerfile
  init: true
  environment:
    SECRETS: /secrets
    METADATA_ADDRESS: metadata:5432
    WAREHOUSE_ADDRESS: warehouse:5432
    AIRFLOW_HOME: /airflow
    AIRFLOW__API__BASE_URL: http://127.0.0.1:${PCA_UI_PORT:-8080}
    AIRFLOW__CORE__DAGS_FOLDER: /opt/pca-ops/dags
    AIRFLOW__CORE__EXECUTION_API_SERVER_URL: http://api-server:8080/execution/
    AIRFLOW__CORE__LOAD_EXAMPLES: "false"
    AIRFLOW__CORE__PARALLELISM: "2"
    AIRFLOW__CORE__SIMPLE_AUTH_MANAGER_USERS: admin:admin
  volumes:
    - secrets:/secrets
    - logs:/airflow/logs
    - ./dags:/opt/pca-ops/dags:ro

x-service: &service
  <<: *airflow
  restart: unless-stopped
  depends_on:
    set-up: {condition: service_completed_successfully}

x-patience: &patience
  interval: 15s
  timeout: 30s
  retries: 5
  start_period: 90s

x-postgres: &postgres
  image: postgres:17
  restart: unless-stopped
  depends_on:
    secrets: {condition: service_completed_successfully}
  healthcheck:
    <<: *patience
    # Over TCP, as the image's first-run server listens on its socket only.
    test: [CMD, pg_isready, --host, 127.0.0.1]
    interval: 3s

services:
  secrets:
    <<: *airflow
    command: [secrets]

  metadata:
    <<: *postgres
    environment:
      POSTGRES_USER: airflow
      POSTGRES_PASSWORD_FILE: /secrets/metadata
    volumes:
      - secrets:/secrets:ro
      - metadata:/var/lib/postgresql/data

  warehouse:
    <<: *postgres
    environment:
      POSTGRES_USER: warehouse
      POSTGRES_PASSWORD_FILE: /secrets/warehouse
    ports:
      - 127.0.0.1:${PCA_WAREHOUSE_PORT:-5433}:5432
    volumes:
      - secrets:/secrets:ro
      - warehouse:/var/lib/postgresql/data

  set-up:
    <<: *airflow
    command: [set-up]
    depends_on:
      metadata: {condition: service_healthy}
      warehouse: {condition: service_healthy}

  api-server:
    <<: *service
    command: [api-server]
    ports:
      - 127.0.0.1:${PCA_UI_PORT:-8080}:8080
    healthcheck:
      <<: *patience
      test: [CMD, python, -c, "import httpx; httpx.get('http://127.0.0.1:8080/api/v2/monitor/health', trust_env=False).raise_for_status()"]

  scheduler:
    <<: *service
    command: [scheduler, --skip-serve-logs]
    healthcheck:
      <<: *patience
      test: [CMD, sh, compose/start.sh, jobs, check, --job-type, SchedulerJob, --local]

  dag-processor:
    <<: *service
    command: [dag-processor]
    healthcheck:
      <<: *patience
      test: [CMD, sh, compose/start.sh, jobs, check, --job-type, DagProcessorJob, --local]

volumes:
  secrets:
  metadata:
  warehouse:
  logs:

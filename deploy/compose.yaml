# The whole stack on one machine. deploy/README.md says how to make the .env that it needs.
name: stopline

x-server: &server
  restart: unless-stopped
  security_opt: ["no-new-privileges:true"]

x-stopline: &stopline
  image: stopline:0.1.0
  # It is built here, and is on no registry.
  pull_policy: never
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]

services:
  stopline:
    <<: [*server, *stopline]
    build: { context: .., dockerfile: deploy/Dockerfile }
    environment:
      STOPLINE_TOKEN: ${ADMIN_TOKEN:?set it in deploy/.env}
      STOPLINE_CLICKHOUSE: http://stopline:${CLICKHOUSE_PASSWORD:?set it in deploy/.env}@clickhouse:8123/stopline
      STOPLINE_KAFKA: kafka:19092
      STOPLINE_ALERTMANAGER: http://alertmanager:9093
      STOPLINE_PUBLIC_URL: http://127.0.0.1:8470
    ports: ["127.0.0.1:8470:8470"]
    volumes: ["stopline:/var/lib/stopline"]
    stop_grace_period: 60s
    depends_on:
      clickhouse: { condition: service_healthy }
      kafka-topics: { condition: service_completed_successfully }

  # Prometheus gets a token that can only read, made on the first start.
  metrics-token:
    <<: *stopline
    entrypoint: [sh, -c]
    command:
      - test -s stopline_metrics_token || stopline token create prometheus --role viewer >stopline_metrics_token
    working_dir: /var/lib/stopline
    environment:
      STOPLINE_URL: http://stopline:8470
      STOPLINE_TOKEN: ${ADMIN_TOKEN:?set it in deploy/.env}
    volumes: ["metrics-token:/var/lib/stopline"]
    healthcheck: { disable: true }
    depends_on:
      stopline: { condition: service_healthy }

  clickhouse:
    <<: *server
    image: clickhouse/clickhouse-server:26.11
    environment:
      CLICKHOUSE_USER: stopline
      CLICKHOUSE_PASSWORD: ${CLICKHOUSE_PASSWORD:?set it in deploy/.env}
    volumes:
      - ./clickhouse/logs.xml:/etc/clickhouse-server/config.d/logs.xml:ro
      - clickhouse:/var/lib/clickhouse
    ulimits: { nofile: 262144 }
    healthcheck:
      test: [CMD, clickhouse-client, --query, SELECT 1]
      interval: 5s
      start_period: 60s

  kafka:
    <<: *server
    image: &kafka apache/kafka:4.4.0
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_LISTENERS: HOST://:9092,STACK://:19092,CONTROLLER://localhost:9093
      KAFKA_ADVERTISED_LISTENERS: HOST://127.0.0.1:9092,STACK://kafka:19092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: HOST:PLAINTEXT,STACK:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_INTER_BROKER_LISTENER_NAME: STACK
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
      KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS: 0
      KAFKA_AUTO_CREATE_TOPICS_ENABLE: "false" # a misspelt topic should fail, not swallow events
      KAFKA_LOG_DIRS: /var/lib/kafka/data
    ports: ["127.0.0.1:9092:9092"]
    volumes: ["kafka:/var/lib/kafka/data"]
    healthcheck:
      test: [CMD, bash, -c, "exec 3<>/dev/tcp/localhost/19092"]
      interval: 5s
      start_period: 60s

  kafka-topics:
    image: *kafka
    entrypoint: [sh, -ec]
    command:
      - |
        create="/opt/kafka/bin/kafka-topics.sh --bootstrap-server kafka:19092 --create --if-not-exists"
        $$create --topic stopline.events --partitions 4
        $$create --topic stopline.urgent --partitions 1
    depends_on:
      kafka: { condition: service_healthy }

  prometheus:
    <<: *server
    image: prom/prometheus:v3.5.0
    # Stopline sends its pages to Alertmanager itself.
    command: [--config.file=/etc/prometheus/without-pages.yml, --storage.tsdb.path=/prometheus]
    ports: ["127.0.0.1:9090:9090"]
    volumes:
      - ./prometheus:/etc/prometheus:ro
      - metrics-token:/run/secrets:ro
      - prometheus:/prometheus
    depends_on:
      metrics-token: { condition: service_completed_successfully }

  alertmanager:
    <<: *server
    image: prom/alertmanager:v0.28.1
    ports: ["127.0.0.1:9093:9093"]
    volumes:
      - ./alertmanager:/etc/alertmanager:ro
      - alertmanager:/alertmanager
    secrets: [alertmanager_slack_url]

  grafana:
    <<: *server
    image: grafana/grafana:12.1.0
    environment:
      GF_SECURITY_ADMIN_PASSWORD: ${GRAFANA_PASSWORD:?set it in deploy/.env}
    ports: ["127.0.0.1:3000:3000"]
    volumes:
      - ./grafana/provisioning:/etc/grafana/provisioning:ro
      - ./grafana/dashboards:/etc/grafana/dashboards:ro
      - grafana:/var/lib/grafana

secrets:
  alertmanager_slack_url: { environment: SLACK_WEBHOOK_URL }

volumes:
  alertmanager:
  clickhouse:
  grafana:
  kafka:
  metrics-token:
  prometheus:
  stopline:

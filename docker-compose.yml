# `docker compose up` trains the demo model and serves it. docs/deployment.md has the profiles.
name: mlpserve

x-confined: &confined
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  tmpfs: [/tmp]
  logging:
    driver: local # rotates, unlike the default

# These look up compose's own services alone. Otherwise the name of one that is not running would go
# to the host's DNS, and requests or scrapes could reach another machine of that name.
x-inward: &inward
  <<: *confined
  dns: [127.0.0.1]

x-server: &server
  <<: *confined
  build: { context: ., dockerfile: deploy/Dockerfile, target: server }
  depends_on:
    trainer: { condition: service_completed_successfully }
  volumes: ["models:/models:ro", "records:/records"]
  environment: &settings
    ORT_DISABLE_TELEMETRY: "1"
    # Every port is published on loopback only. Keys, if the shell sets any, are still enforced.
    MLPSERVE_NO_AUTH: "true"
    # With no key, a request under any other name may be from a web page, and is refused.
    MLPSERVE_ALLOW_HOST: ${MLPSERVE_ALLOW_HOST:-server,gpu,proxy,replica-1,replica-2}
    MLPSERVE_API_KEYS:
    MLPSERVE_WORKERS:
    MLPSERVE_RECORDS: # Nothing is recorded unless the shell sets this to /records.
    MLPSERVE_DRAIN: "3" # the proxy takes 1 s to see that a replica is leaving
  stop_grace_period: 40s # the drain, then up to 30 s for accepted requests
  restart: unless-stopped

services:
  trainer:
    <<: *confined
    build: { context: ., dockerfile: deploy/Dockerfile, target: trainer }
    volumes: ["models:/models", "records:/records"]
    environment:
      ORT_DISABLE_TELEMETRY: "1"
    network_mode: none

  server:
    <<: *server
    ports: ["127.0.0.1:8000:8000", "127.0.0.1:8001:8001"]

  gpu:
    <<: *server
    profiles: [gpu]
    build: { context: ., dockerfile: deploy/Dockerfile, target: gpu }
    environment:
      <<: *settings
      MLPSERVE_DEVICE: ${MLPSERVE_DEVICE:-cuda}
    ports: ["127.0.0.1:8100:8000", "127.0.0.1:8101:8001"]
    deploy:
      resources:
        reservations:
          devices: [{ driver: nvidia, count: all, capabilities: [gpu] }]

  # Two services, not one with two containers, so that each can be restarted alone.
  replica-1: &replica
    <<: *server
    profiles: [replicas]

  replica-2: *replica

  proxy:
    <<: *inward
    profiles: [replicas]
    image: haproxy:2.6
    depends_on:
      replica-1: { condition: service_healthy }
      replica-2: { condition: service_healthy }
    volumes: ["./deploy/haproxy.cfg:/usr/local/etc/haproxy/haproxy.cfg:ro"]
    ports: ["127.0.0.1:8200:8000", "127.0.0.1:8201:8001"]
    stop_grace_period: 40s
    restart: unless-stopped

  prometheus:
    <<: *inward
    profiles: [monitoring]
    image: prom/prometheus:v2.42.0
    command:
      - --config.file=/etc/prometheus/prometheus.yml
      - --storage.tsdb.path=/prometheus
      - --web.cors.origin=http://localhost:9090 # by default any web page may read the metrics
    volumes: ["./deploy/prometheus:/etc/prometheus:ro", "metrics:/prometheus"]
    ports: ["127.0.0.1:9090:9090"]
    restart: unless-stopped

  grafana:
    <<: *inward
    profiles: [monitoring]
    image: grafana/grafana:11.6.0
    depends_on: [prometheus]
    environment:
      # Read-only, with no account and so no default password.
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_ANONYMOUS_ORG_ROLE: Viewer
      GF_AUTH_BASIC_ENABLED: "false"
      GF_AUTH_DISABLE_LOGIN_FORM: "true"
      GF_SECURITY_DISABLE_INITIAL_ADMIN_CREATION: "true"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/mlpserve.json
      # Each of these would contact Grafana Labs or Gravatar.
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_ANALYTICS_CHECK_FOR_UPDATES: "false"
      GF_ANALYTICS_CHECK_FOR_PLUGIN_UPDATES: "false"
      GF_NEWS_NEWS_FEED_ENABLED: "false"
      GF_PLUGINS_PLUGIN_ADMIN_ENABLED: "false"
      GF_PLUGINS_PREINSTALL_DISABLED: "true"
      GF_PLUGINS_PUBLIC_KEY_RETRIEVAL_DISABLED: "true"
      GF_SECURITY_DISABLE_GRAVATAR: "true"
      GF_SNAPSHOTS_EXTERNAL_ENABLED: "false"
    volumes:
      - ./deploy/grafana/provisioning/dashboards:/etc/grafana/provisioning/dashboards:ro
      - ./deploy/grafana/provisioning/datasources:/etc/grafana/provisioning/datasources:ro
      - ./deploy/grafana/dashboards:/etc/grafana/dashboards:ro
      - grafana:/var/lib/grafana
    ports: ["127.0.0.1:3000:3000"]
    restart: unless-stopped

  loadtest:
    <<: *confined
    profiles: [loadtest]
    build: { context: ., dockerfile: deploy/Dockerfile, target: server }
    depends_on:
      server: { condition: service_healthy }
    command: [bench, "http://server:8000", --model, wind, --fail-if, "errors>0%"]
    environment:
      ORT_DISABLE_TELEMETRY: "1"
      MLPSERVE_API_KEY:
    healthcheck: { disable: true }

volumes:
  models:
  records:
  metrics:
  grafana:

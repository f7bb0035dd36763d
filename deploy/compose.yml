# Four simulated cells and a site of three under the xApp, with Prometheus and Grafana. Ports are published on loopback only.
#
#   docker compose -f deploy/compose.yml up --build    # then open http://127.0.0.1:3000
name: ranwatt

x-confined: &confined
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  restart: unless-stopped
  logging: {driver: local}  # This driver rotates the logs, which the default one does not.

x-ranwatt: &ranwatt
  <<: *confined
  build: {context: .., dockerfile: deploy/Dockerfile}
  read_only: true
  tmpfs: [/tmp]

services:
  xapp:
    <<: *ranwatt
    # --insecure opens the gRPC port to this project's own network. Do not publish it: any user of this host could attach.
    command: >-
      ranwatt-xapp serve --listen 0.0.0.0:50051 --metrics 0.0.0.0:9464 --insecure
      --state /var/lib/ranwatt --config /etc/ranwatt/cells.toml
    volumes:
      - state:/var/lib/ranwatt
      - ./compose/cells.toml:/etc/ranwatt/cells.toml:ro
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as r; r.build_opener(r.ProxyHandler({})).open('http://127.0.0.1:9464/readyz')"]
      interval: 10s
      start_period: 2m
    stop_grace_period: 30s

  simulator:
    <<: *ranwatt
    command: ranwatt-sim run --xapp xapp:50051 --cells 4 --name sim
    depends_on:
      xapp: {condition: service_healthy}

  site:
    <<: *ranwatt
    command: ranwatt-sim run --xapp xapp:50051 --site
    depends_on:
      xapp: {condition: service_healthy}

  prometheus:
    <<: *confined
    image: prom/prometheus:v3.5.0
    ports: ["127.0.0.1:9090:9090"]
    volumes:
      - metrics:/prometheus
      - ./prometheus/prometheus.yml:/etc/prometheus/prometheus.yml:ro
      - ./prometheus/alerts.yml:/etc/prometheus/alerts.yml:ro
      - ./compose/targets.yml:/etc/prometheus/targets.yml:ro

  grafana:
    <<: *confined
    image: grafana/grafana:12.1.0
    environment:
      # Anyone on this host may look, and nobody can log in, even with Grafana's default password.
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_ANONYMOUS_ORG_ROLE: Viewer
      GF_AUTH_BASIC_ENABLED: "false"
      GF_AUTH_DISABLE_LOGIN_FORM: "true"
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/dashboard.json
    ports: ["127.0.0.1:3000:3000"]
    volumes:
      - ./grafana:/etc/grafana/dashboards:ro
      - ./compose/grafana-dashboards.yml:/etc/grafana/provisioning/dashboards/ranwatt.yml:ro
      - ./compose/grafana-datasources.yml:/etc/grafana/provisioning/datasources/ranwatt.yml:ro

volumes:
  state:
  metrics:

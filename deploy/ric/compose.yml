# Adds ranwatt to the RIC of github.com/srsran/oran-sc-ric. In that repository's folder:
#
#   RANWATT=/path/to/ranwatt docker compose -f docker-compose.yml -f /path/to/ranwatt/deploy/ric/compose.yml up
#
# Add your node to the settings at the end. Until then every DU is observed, and nothing is sent to it.
services:
  ranwatt:
    image: ranwatt
    build:
      context: ${RANWATT:?set RANWATT to the folder of the ranwatt repository}
      dockerfile: deploy/Dockerfile
    command: [ranwatt-xapp, serve, --ric, /etc/ranwatt/ric.toml, --state, /var/lib/ranwatt]
    configs:
      - source: ranwatt-ric
        target: /etc/ranwatt/ric.toml
    volumes:
      - ranwatt-state:/var/lib/ranwatt
    # The xApp stops before the RIC, so that it can still restore the baseline and unsubscribe.
    depends_on: [e2mgr, e2term, submgr]
    stop_grace_period: 30s
    restart: unless-stopped
    # Not read_only: Compose could then not copy the settings in.
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    logging: {driver: local}  # This driver rotates the logs, which the default one does not.
    networks:
      ric_network:
        ipv4_address: ${XAPP_PY_RUNNER_IP:-10.0.2.20}

  # The RIC's static routes lead to this container's address, so ranwatt takes that address in its place.
  python_xapp_runner:
    profiles: [examples]

volumes:
  ranwatt-state:

configs:
  ranwatt-ric:
    content: |
      e2mgr = "${E2MGR_IP:-10.0.2.11}:3800"
      submgr = "${SUBMGR_IP:-10.0.2.13}:8088"
      e2term = "${E2TERM_IP:-10.0.2.10}:38000"
      http = "${XAPP_PY_RUNNER_IP:-10.0.2.20}:8080"
      rmr = "${XAPP_PY_RUNNER_IP:-10.0.2.20}:4560"
      expose = true

      # [nodes.gnbd_001_001_00019b_0]
      # agent = "10.0.2.1:50052"  # The Docker host, running: ranwatt-agent telemetry --listen 10.0.2.1:50052 --insecure
      # prbs = 51

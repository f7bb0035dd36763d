# List only what you run: any other target raises RanwattDown. Prometheus picks up changes by itself.
- targets:
    - 127.0.0.1:9464  # ranwatt-xapp serve
    - 127.0.0.1:9465  # ranwatt-agent node
    # - 127.0.0.1:9466  # ranwatt-agent serve

# The xApp of deploy/ric/compose.yml:
# - targets: ["10.0.2.20:8080"]
#   labels: {__metrics_path__: /ric/v1/metrics}

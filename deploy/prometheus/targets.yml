# Keep those that you run. Prometheus picks up changes to this file by itself.
- targets:
    - 127.0.0.1:9464  # ranwatt-xapp serve
    - 127.0.0.1:9465  # ranwatt-agent node
    - 127.0.0.1:9466  # ranwatt-agent serve

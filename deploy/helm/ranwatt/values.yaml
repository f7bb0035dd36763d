image:
  # Required: where you pushed the image that deploy/Dockerfile builds.
  repository: ""
  # The default tag is the chart's appVersion.
  tag: ""
  pullSecrets: []

# A Secret with ca.crt, tls.crt and tls.key, as cert-manager makes, for mutual TLS. Required, unless insecure is true.
# For `kubectl port-forward`, the certificate also needs the name 127.0.0.1.
tlsSecret: ""
# Without TLS, whatever reaches the Service can attach any cell.
insecure: false

# A Secret that holds a PostgreSQL URL. Without one, the store is SQLite on a volume.
database:
  secret: ""
  key: uri

# More than one replica needs the PostgreSQL database.
replicas: 1

# The volume for SQLite, which must not be NFS. It outlives the release.
storage:
  size: 20Gi
  className: ""

# The text of a --config file: --set-file config=cells.toml. A change restarts the pods.
config: ""
# More options for `ranwatt-xapp serve`, such as ["--retention-days=30"].
options: []

# The gRPC Service, for nodes and operators. Metrics have a Service of their own, which stays inside the cluster.
service:
  type: ClusterIP
  port: 50051
  annotations: {}

# For the Prometheus Operator.
monitoring:
  serviceMonitor: false
  # The text of a rule file: --set-file monitoring.alerts=deploy/prometheus/alerts.yml
  alerts: ""
  # The labels by which your Prometheus selects the monitor and the rules.
  labels: {}

# A pod needs one whole core for 200 cells (--max-cells), or for 150 under a power cap, and about 2 MB for each cell.
resources:
  requests: {cpu: "1", memory: 2Gi}
  limits: {memory: 3Gi}

podAnnotations: {}
nodeSelector: {}
tolerations: []

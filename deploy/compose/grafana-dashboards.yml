apiVersion: 1
providers:
  - name: ranwatt
    type: file
    options:
      path: /etc/grafana/dashboards

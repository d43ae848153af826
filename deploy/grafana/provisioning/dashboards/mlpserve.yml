apiVersion: 1
providers:
  - name: mlpserve
    type: file
    options:
      path: /etc/grafana/dashboards

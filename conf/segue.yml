# A starting point. Every key is optional; docs/configuration.md describes them all.

listen: 127.0.0.1:8080

admin:
  listen: 127.0.0.1:8090

backends:
  - name: trino1
    url: http://trino1.example.com:8080
    weight: 2
  - name: trino2
    url: http://trino2.example.com:8080
  - name: batch1
    url: https://batch1.example.com
    group: etl

groups:
  adhoc:
    balancer: least_loaded
    fallback: [etl]

routing:
  default_group: adhoc
  rules:
    file: rules.yml
    dialect: trino_gateway

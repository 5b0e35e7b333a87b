# prometheus --config.file ops/prometheus/prometheus.yml
global:
  scrape_interval: 15s
  evaluation_interval: 15s
rule_files: [alerts.yml]
scrape_configs:
  - job_name: rewardline
    static_configs:
      # `rewardline metrics --port 9464`. List one only: each reports the whole fleet.
      - targets: ["127.0.0.1:9464"]

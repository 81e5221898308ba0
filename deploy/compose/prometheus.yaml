global:
  scrape_interval: 15s
  evaluation_interval: 15s
rule_files: [rules.yaml]
alerting:
  alertmanagers:
    - static_configs: [{targets: ["alertmanager:9093"]}]
scrape_configs:
  - job_name: faultwise
    authorization: {credentials_file: /tmp/token}  # the page's; without it, the assets' metrics are left out
    static_configs: [{targets: ["faultwise:9477"]}]

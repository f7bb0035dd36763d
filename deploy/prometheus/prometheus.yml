global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - alerts.yml

scrape_configs:
  - job_name: ranwatt  # The alerts and the dashboard select this job name.
    file_sd_configs:
      - files: [targets.yml]

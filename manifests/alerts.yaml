# yaml-language-server: $schema=loop.schema.json
# Alertmanager's or Grafana's alerts, as findings: each is posted once, and is in the digest until it resolves.
version: 1
name: alerts
objective: Every alert that fires has reached the team, once.
webhook: { token_env: ALERTS_TOKEN, findings: true }

- name: an alert is posted with its runbook, and so is its end
  webhook:
    - alerts:
        - &alert
          labels: { alertname: DiskFull, severity: critical, instance: "web1:9100" }
          annotations: { summary: The disk is full, runbook_url: "https://wiki.example.com/disk" }
    - alerts: [{ <<: *alert, status: resolved }]
  says: ["New: HIGH · The disk is full (web1:9100)", "Runbook: wiki.example.com/disk", "Resolved: HIGH"]
  ends: findings_open

- name: a call to the webhook posts the groups that are firing
  webhook: { alerts: [] }
  steps:
    group: { prints: { findings: [{ key: DiskFull, severity: high, title: DiskFull on 3 hosts }] } }
  says: ["New: HIGH · DiskFull on 3 hosts"]
  ends: findings_open

- name: an Alertmanager that does not answer is no success
  steps:
    group: { exit: 1 }
  ends: could_not_check

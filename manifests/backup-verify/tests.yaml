- name: backups that restore are no news
  steps:
    restore: { prints: { findings: [] } }
  ends: steps_passed

- name: an old backup is a finding
  steps:
    restore: { prints: { findings: [{ key: "age:/var/backups", severity: high, title: The newest backup is 3 days old }] } }
  ends: findings_open

- name: a check that breaks is no success
  steps:
    restore: { exit: 1 }
  ends: could_not_check

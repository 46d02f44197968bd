- name: a failed service is started, and its alert resolves
  hosts: &web1 { web1: {} }
  webhook:
    - &firing
      alerts:
        - labels: &failed { alertname: NodeSystemdServiceFailed, severity: critical, instance: "web1:9100", name: shop.service }
    - { <<: *firing, status: resolved }
  answers: [approve]
  commands:
    - web1: sudo -n systemctl start shop.service
  says: [The alert has resolved.]
  ends: verified-complete

- name: an alert that outlasts its fix is escalated
  hosts: *web1
  webhook: *firing
  answers: [approve]
  commands:
    - web1: sudo -n systemctl start shop.service
  says: ["its fix passed, and it still fires 15 min later"]
  ends: nothing_left_to_try

- name: a label cannot have anything but a service started
  hosts: *web1
  webhook: { alerts: [{ labels: { <<: *failed, name: poweroff.target } }] }
  says: [has no fix for this NodeSystemdServiceFailed]
  ends: nothing_left_to_try

- name: a full disk has its journal trimmed
  hosts: *web1
  webhook:
    - &full { alerts: [{ labels: { alertname: HostOutOfDiskSpace, instance: "web1:9100", mountpoint: /var } }] }
    - { <<: *full, status: resolved }
  answers: [approve]
  commands:
    - web1: sudo -n journalctl --vacuum-size=200M
  ends: verified-complete

- name: an alert about another machine gets no plan
  hosts: *web1
  webhook: { alerts: [{ labels: { <<: *failed, severity: warning, instance: "db9:9100" } }] }
  says: [It names none of the loop's hosts]
  ends: findings_open

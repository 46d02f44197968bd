# yaml-language-server: $schema=../loop.schema.json
# Library revision: 1
version: 1
name: alert-runbooks
objective: Each alert has had the fix that the table lists for it, and has resolved.
autonomy: draft
hosts: [fleet] # An alert names its host in the label `host`, `hostname`, `node` or `instance`.
webhook: { token_env: ALERTS_TOKEN, findings: true, resolve_within: 15m }
budget: { rounds: 200, wall_clock: 2h }

steps:
  - id: fix
    repeat:
      until: findings.open | length == 0
      steps:
        - id: plan
          host: "{{ findings.next.host }}"
          # The table. The first entry that fits is taken, so add your own before the last.
          # The names are those of node_exporter's own rules, and of the collection awesome-prometheus-alerts.
          plan:
            - if: findings.next.labels.alertname is not defined
              no_plan: The alert has no name.

            - if: >-
                findings.next.labels.alertname in ['NodeSystemdServiceFailed', 'HostSystemdServiceCrashed']
                and findings.next.labels.name | default('') is matching('^[A-Za-z0-9_][A-Za-z0-9_.@:-]*[.]service$')
              title: Start {{ findings.next.labels.name }}
              risk: medium
              precheck: systemctl is-failed {{ findings.next.labels.name }}
              precheck_in_words: it has failed, and nobody has started it since
              commands: ["sudo -n systemctl start {{ findings.next.labels.name }}"]
              loses: []
              verify: sleep 2 && ! systemctl is-failed {{ findings.next.labels.name }}
              verify_in_words: it has not failed again 2 seconds later

            - if: >-
                findings.next.labels.alertname in ['NodeFilesystemAlmostOutOfSpace', 'HostOutOfDiskSpace']
                and findings.next.labels.mountpoint | default('') in ['/', '/var', '/var/log']
              title: Trim the journal to 200 MB
              risk: medium
              precheck: >-
                test "$(stat -c %m /var/log/journal)" = {{ findings.next.labels.mountpoint }} &&
                test "$(sudo -n du -sm /var/log/journal | cut -f 1)" -gt 400
              precheck_in_words: the journal is on that disk, and takes more than 400 MB
              commands: [sudo -n journalctl --vacuum-size=200M]
              loses: [the oldest entries of the journal]

            - no_plan: The table in alert-runbooks has no fix for this {{ findings.next.labels.alertname }}.
        - id: review
          gate: { plan: plan, expires: 4h }
        - id: execute
          apply: review

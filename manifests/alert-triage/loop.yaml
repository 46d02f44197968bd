# yaml-language-server: $schema=../loop.schema.json
# Library revision: 2
version: 1
name: alert-triage
objective: Alerts that fire together reach the team as one finding.

# A notification holds only one of Alertmanager's groups, and none comes for an alert that ends while it is silenced.
# So the webhook only says when to look, and each run asks for all that is firing. The schedule alone works too.
webhook: { token_env: ALERTS_TOKEN }
schedule: "*/5 * * * *"

params:
  url:
    type: string
    default: "" # such as http://127.0.0.1:9093
    typed: false # What this server answers is posted, and opens and closes findings.
    description: Alertmanager's address.
  group_by:
    type: list
    default: [alertname]
    typed: '^[\w.-]+$'
    description: Alerts that agree in these labels are one finding.
  ignore:
    type: list
    default: [Watchdog, InfoInhibitor]
    typed: false
    description: The names of alerts that are meant to fire.
  warm_up_minutes:
    type: integer
    default: 10
    minimum: 0
    typed: false
    description: Nothing is resolved for this long after Alertmanager starts. Allow twice the longest interval of your rules.

steps:
  - id: group
    script: group.sh
    env:
      URL: "{{ params.url }}"
      GROUP_BY: "{{ params.group_by }}"
      IGNORE: "{{ params.ignore }}"
      WARM_UP_MINUTES: "{{ params.warm_up_minutes }}"
      SENDERS_BEFORE: "{{ (findings.open | masked) | map(attribute='labels') | select('defined') | unique | list }}"
    output: findings
    timeout: 1m
    allow_failure: true # an Alertmanager that does not answer is a finding, and the others stay open

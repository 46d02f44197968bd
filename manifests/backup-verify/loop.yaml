# yaml-language-server: $schema=../loop.schema.json
version: 1
name: backup-verify
objective: The newest of each backup is recent, and restores.
schedule: "0 7 * * *" # after the backups have finished: one that is half written does not restore
hosts: [here] # add hosts or groups, and give each its own var `backups`

params:
  backups:
    type: list
    default: [] # such as [/var/backups/shop, "/var/backups/db/orders-*.dump"]
    description: One absolute folder or glob for each series of backups. The newest file of each is restored.
  max_age_hours:
    type: integer
    default: 26
    description: A series whose newest file is older than this is a finding.

# A large restore prints nothing for a long time.
budget: { wall_clock: 2h }
stall_after: 1h

steps:
  - id: restore
    script: restore.sh
    each_host: true
    env:
      BACKUPS: "{{ host.vars.backups | default(params.backups) | lines }}"
      MAX_AGE_HOURS: "{{ params.max_age_hours }}"
    output: findings
    allow_failure: true # a host whose check fails gets a finding

# yaml-language-server: $schema=../loop.schema.json
# Library revision: 2
version: 1
name: backup-verify
objective: The newest of each backup is recent, and restores.
schedule: "0 7 * * *" # after the backups have finished: one that is half written does not restore
hosts: [here] # add hosts or groups, and give each its own var `backups`

# A host's or a group's var of the same name overrides each of these.
params:
  backups:
    type: list
    default: [] # such as [/var/backups/shop, "/var/backups/db/orders-*.dump"]
    typed: false # These files are opened, and the SQL in a dump is run.
    description: One absolute folder or glob for each series of backups. The newest file of each is restored.
  max_age_hours:
    type: integer
    default: 26
    minimum: 1
    maximum: 1000000
    description: A series whose newest file is older than this is a finding.
  scratch_dir:
    type: string
    default: ""
    typed: false
    description: Where databases are restored, if not in TMPDIR or /var/tmp. At most half of its free space is used.
  trust_dumps:
    type: boolean
    default: false
    typed: false
    description: Whether a PostgreSQL dump is restored as a superuser, which lets it run any program on the host.

# A large restore prints nothing for a long time.
budget: { wall_clock: 2h }
stall_after: 1h

steps:
  - id: restore
    script: restore.sh
    each_host: true
    env:
      BACKUPS: "{{ host.vars.backups | default(params.backups) | lines }}"
      MAX_AGE_HOURS: "{{ host.vars.max_age_hours | default(params.max_age_hours) }}"
      SCRATCH_DIR: "{{ host.vars.scratch_dir | default(params.scratch_dir) }}"
      TRUST_DUMPS: "{{ host.vars.trust_dumps | default(params.trust_dumps) }}"
    output: findings
    allow_failure: true # a host whose check fails gets a finding

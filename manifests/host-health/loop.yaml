# yaml-language-server: $schema=../loop.schema.json
# Library revision: 3
version: 1
name: host-health
objective: No host has an open finding about its services, disks, memory or upkeep.
autonomy: draft
schedule: "*/30 * * * *"
hosts: [fleet]

# A host's or a group's var of the same name overrides each of these, except `planner`. `urls` is only a var.
params:
  discover:
    type: boolean
    default: true
    description: Whether to look for trouble that the other params do not name.
  mounts:
    type: list
    default: [auto]
    typed: '^(auto|/.*)$'
    description: Mount points to check. `auto` is every local filesystem, and an empty list is none.
  services:
    type: list
    default: []
    typed: '^[A-Za-z0-9_][A-Za-z0-9_.@:+-]*$' # A name may be typed, but never the path of a script.
    description: More services that must run. Each is a name, or the path of a script that takes `status` and `start`.
  log_dirs:
    type: list
    default: []
    typed: false
    description: Log folders that must stay within log_dir_mb.
  ignore:
    type: list
    default: []
    typed: false
    description: Keys of findings that are never reported, in which `*` stands for any text.
  disk_percent: { type: integer, default: 90, minimum: 1, maximum: 100, description: The limit for space and inodes. }
  log_dir_mb: { type: integer, default: 1024, minimum: 1, maximum: 999999999, description: The limit for each of log_dirs. }
  memory_percent: { type: integer, default: 90, minimum: 1, maximum: 100, description: The limit for memory. 100 turns it off. }
  load_per_core: { type: number, default: 2, minimum: 0.01, description: The limit for the load average. 1000 turns it off. }
  planner:
    type: string
    default: rules
    enum: [rules, agent]
    description: Who writes the plans. `agent` asks the config's default agent, with the rules as its fallback.

budget: { rounds: 100, wall_clock: 2h }

steps:
  - id: inspect
    builtin: inspect-host
    each_host: true
    timeout: 5m
    allow_failure: true # A host whose check fails gets a finding, and the others still get their fixes.
  - id: fix
    repeat:
      until: findings.open | length == 0
      steps:
        - id: plan
          agent:
            use: "{{ 'default' if params.planner == 'agent' else 'rules' }}"
            fallback: [{ name: rules, builtin: plan-fix }]
            prompt_file: plan.md
            paths: [/var/log]
          each_host: true # Every host that has the next finding gets its plan, and they share one card.
          output: plan
          timeout: 5m
        - id: review
          gate: { plan: plan, expires: 4h }
        - id: execute
          apply: review
        - id: reinspect
          builtin: inspect-host
          each_host: true
          timeout: 5m
          allow_failure: true

# yaml-language-server: $schema=../loop.schema.json
version: 1
name: host-health
objective: No host has an open disk, memory, load or service finding.
autonomy: draft
schedule: "*/30 * * * *"
hosts: [fleet]

# A host's var of the same name overrides each of these, except `planner`.
params:
  mounts:
    type: list
    default: [auto]
    description: Mount points to check. `auto` is every real, writable local filesystem; an empty list is none.
  services:
    type: list
    default: []
    description: Services that must run. Each is a name, or the absolute path of a script that takes `status` and `start`.
  log_dirs:
    type: list
    default: []
    description: Log folders that must stay within log_dir_mb.
  disk_percent:
    type: integer
    default: 90
    description: A filesystem with more than this share of its space or inodes in use is a finding.
  log_dir_mb:
    type: integer
    default: 1024
    description: A listed log folder that takes more megabytes than this is a finding.
  memory_percent:
    type: integer
    default: 90
    description: More than this share of memory in use, caches aside, is a finding. 100 turns the check off.
  load_per_core:
    type: number
    default: 2
    description: A five-minute load average above this, per core, is a finding. 1000 turns the check off.
  planner:
    type: string
    default: rules
    enum: [rules, agent]
    description: Who writes the plans. `agent` asks the config's default agent, with the rules as its fallback.

env:
  MOUNTS: "{{ host.vars.mounts | default(params.mounts) | lines }}"
  SERVICES: "{{ host.vars.services | default(params.services) | lines }}"
  LOG_DIRS: "{{ host.vars.log_dirs | default(params.log_dirs) | lines }}"
  DISK_PERCENT: "{{ host.vars.disk_percent | default(params.disk_percent) }}"
  LOG_DIR_MB: "{{ host.vars.log_dir_mb | default(params.log_dir_mb) }}"
  MEMORY_PERCENT: "{{ host.vars.memory_percent | default(params.memory_percent) }}"
  LOAD_PER_CORE: "{{ host.vars.load_per_core | default(params.load_per_core) }}"

budget: { rounds: 10, wall_clock: 20m }

steps:
  - id: inspect
    script: inspect.sh
    each_host: true
    output: findings
    timeout: 3m
    allow_failure: true # a host whose check fails gets a finding, and the others still get their fixes
  - id: fix
    repeat:
      until: findings.open | length == 0
      steps:
        - id: plan
          agent:
            use: "{{ 'default' if params.planner == 'agent' else 'rules' }}"
            fallback: [{ name: rules, script: plan.sh }]
            prompt_file: plan.md
            paths: [/var/log]
          host: "{{ findings.next.host }}"
          env: { FINDING: "{{ findings.next.key }}" }
          output: plan
          timeout: 5m
        - id: review
          gate: { plan: plan, expires: 4h }
        - id: execute
          apply: review
        - id: reinspect
          script: inspect.sh
          each_host: true
          output: findings
          timeout: 3m
          allow_failure: true

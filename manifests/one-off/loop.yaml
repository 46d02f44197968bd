# yaml-language-server: $schema=../loop.schema.json
# Library revision: 1
# This is the one loop that runs what a person types: `run one-off on web command="uptime"`.
version: 1
name: one-off
objective: A command that a second person has approved has run on each host.
autonomy: draft
hosts: [fleet]
overlap: allow

params:
  command:
    type: string
    pattern: '^[^“”„‘’—–]+$'
    description: The shell command to run. A shell cannot read curly quotes or long dashes, so type plain ones.

budget: { wall_clock: 4h }

steps:
  # A `plan` step would quote the command as one word. Printed as JSON, it stands on the card just as it was typed.
  - id: plan
    each_host: true
    env:
      PLAN: "{{ {'title': 'Run a typed command', 'host': host.name, 'risk': 'high', 'commands': [params.command]} }}"
    run: printf %s "$PLAN"
    output: plan
    allow_failure: true # A host that does not answer is left out, and the card names it.
  - id: review
    gate: { plan: plan, self_approval: false, expires: 1h, max_push_backs: 0 }
  - id: execute
    apply: review
    waves: [1, 25%]
    post: true

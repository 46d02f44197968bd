# yaml-language-server: $schema=../loop.schema.json
# Library revision: 1
version: 1
name: rolling-restart
objective: A service has been restarted on every host that runs it, and works again.
autonomy: draft
hosts: [fleet] # `run rolling-restart on web service=nginx` keeps a run to some of them

params:
  service:
    type: string
    required: true
    typed: '^[A-Za-z0-9_][A-Za-z0-9_.@:-]*$'
    description: The systemd service to restart.

budget: { wall_clock: 4h }

steps:
  - id: plan
    script: plan.sh
    each_host: true
    env:
      SERVICE: "{{ params.service }}"
      URL: "{{ (host.vars.urls | default({}))[params.service] | default('') }}"
    output: plan
    idempotent: true
    allow_failure: true # A host that does not answer is left out, and the card names it.
  - id: review
    gate: { plan: plan }
  - id: execute
    apply: review
    waves: [1, 25%]
    soak: 30s # A service that falls over within this time stops the rollout.

version: 1
name: x
objective: Nothing is left to fix.
autonomy: draft
schedule: "30 */5 * * * MON-FRI"
timezone: Europe/Berlin
grace: 10m
webhook: { token_env: HOOK_TOKEN, findings: true }
intake: { keys: list, limit: 20 }
stop: { runs: 100, error_rate: { percent: 50, over: 10 }, quiet_runs: 5 }
stall_after: 2m
overlap: skip
hosts: [fleet, db]
params:
  mode: { type: string, default: fast, enum: [fast, slow], description: How hard to look. }
env:
  PORT: "{{ host.vars.port | default(80) }}"
budget: { rounds: 10, tokens: 500000, spend_usd: 0.5, wall_clock: 1h 30m }
brakes: { repetition: 5, idle: "off" }
channel: ops
escalate_to:
  - { channel: alerts }
  - { webhook: "https://pager.invalid/hook", after: 20m }
  - { person: ana, after: 10m }
approvers: oncall
working_dir: .
steps:
  - id: look-around
    run: |
      docker ps --format '{{.Names}}'
      echo done
    each_host: true
    output: findings
    source: docker
    timeout: 90
    retry: { limit: 2, delay: 5s }
    allow_failure: true
    idempotent: false
    artifact: ./out/look.json
    post: true
  - id: fix
    if: "steps['look-around'].hosts['web-2'].ok and trigger.kind != 'schedule'"
    repeat:
      until: findings.open | length == 0 or steps.deep.ok
      max_rounds: 4
      steps:
        - id: plan
          run: plan $PORT
          host: "{{ findings.next.host }}"
          env: { LAST: "{{ steps.execute.ok | default('') }} on {{ host.name }}" }
          output: plan
          schema: { required: [verify] }
        - id: review
          gate:
            plan: plan
            prompt: Round {{ round }}, {{ params.mode }}
            approvers: [ana, bo]
            quorum: 1
            self_approval: false
            expires: 4h
            remind: 1h
            start_within: 5m
            push_back: plan
            max_push_backs: 2
        - { id: execute, apply: review, timeout: 1m }
        - id: settle
          repeat:
            until: true
            steps: [{ id: deep, run: x, if: steps.plan.output.risk == 'low' }]
  - { id: after, run: x, needs: [fix], if: steps.deep.skipped }
  - { id: list, run: x, output: json, env: { REF: "{{ trigger.body.ref | default('main') }}" } }

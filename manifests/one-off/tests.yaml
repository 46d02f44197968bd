# A test runs no script, so each case gives the plan that the `plan` step prints for its command.
- name: an approved command runs on each host
  hosts: &hosts { web1: {}, web2: {} }
  params: { command: uptime }
  steps: &planned
    plan@web1: { prints: &plan { title: Run a typed command, host: web1, risk: high, commands: [uptime] } }
    plan@web2: { prints: { <<: *plan, host: web2 } }
  answers: [approve]
  commands: [web1: uptime, web2: uptime]
  ends: completed

- name: a command that nobody approves never runs
  hosts: *hosts
  params: { command: uptime }
  steps: *planned
  says: [someone else must approve, expired undecided after 1 h]
  ends: gate_expired

- name: a failure on the first host stops the rest
  hosts: *hosts
  params: { command: uptime }
  steps: *planned
  answers: [approve]
  fails: [web1: uptime]
  commands: [web1: uptime]
  ends: apply_failed

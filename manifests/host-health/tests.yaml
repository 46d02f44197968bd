- name: two hosts with the same fault share a card, and are healthy afterwards
  hosts: { web1: {}, web2: {} }
  steps:
    inspect: &down { prints: { findings: [{ key: "service:nginx", severity: high, title: nginx is not running }] } }
    plan@web1: { prints: &plan { title: Start nginx, host: web1, risk: medium, commands: [systemctl start nginx] } }
    plan@web2: { prints: { <<: *plan, host: web2 } }
    reinspect: { prints: { findings: [] } }
  answers: [approve]
  commands: [web1: systemctl start nginx, web2: systemctl start nginx]
  ends: verified-complete

- name: a fix that does not help is not tried twice
  hosts: { web1: {} }
  steps: { inspect: *down, plan: { prints: *plan }, reinspect: *down }
  answers: [approve]
  commands: [web1: systemctl start nginx]
  ends: nothing_left_to_try

- name: a host whose check fails is not called healthy
  hosts: { web1: {}, web2: {} }
  steps:
    inspect@web1: { prints: { findings: [] } }
    inspect@web2: { exit: 1 }
  says: [Could not check]
  ends: blocked-needs-human

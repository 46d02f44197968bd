- name: each host that runs the service is restarted
  hosts: &hosts { web1: {}, web2: {}, db1: {} }
  params: { service: nginx }
  steps: &planned
    plan@web1:
      prints: &plan
        { title: Restart nginx, host: web1, risk: medium, commands: [systemctl restart nginx], verify: systemctl is-active nginx }
    plan@web2: { prints: { <<: *plan, host: web2 } }
    plan@db1: { prints: { no_plan: It has no service nginx. } }
  answers: [approve]
  commands: [web1: systemctl restart nginx, web2: systemctl restart nginx]
  says: ["Left out: db1", it waits 30 s and is checked again]
  ends: verified-complete

- name: if it does not come back on the first host, no other is touched
  hosts: *hosts
  params: { service: nginx }
  steps: *planned
  answers: [approve]
  fails: [web1: is-active]
  commands: [web1: systemctl restart nginx]
  ends: apply_failed

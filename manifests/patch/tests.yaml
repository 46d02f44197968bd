- name: hosts are rebooted one at a time
  hosts: &hosts { web1: {}, web2: {}, web3: {} }
  steps: &planned
    plan@web1:
      prints: &plan { title: Reboot, host: web1, risk: high, reboot: true, commands: [systemctl reboot], verify: is-healthy }
    plan@web2: { prints: { <<: *plan, host: web2 } }
    plan@web3: { prints: { <<: *plan, host: web3 } }
  answers: [approve]
  commands: [web1: systemctl reboot, web2: systemctl reboot, web3: systemctl reboot]
  says: ["Hosts in each wave: 1, 1, 1"]
  ends: verified-complete

- name: a host that does not come back stops the rest
  hosts: *hosts
  steps: *planned
  answers: [approve]
  fails: [web2: is-healthy]
  commands: [web1: systemctl reboot, web2: systemctl reboot]
  says: [was not back and healthy]
  ends: apply_failed

- name: a fleet that is up to date gets no card
  steps:
    plan: { prints: { no_plan: It has no security updates. } }
  ends: no-work-found

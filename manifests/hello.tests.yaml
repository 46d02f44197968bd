- name: an approved greeting is written and checked
  answers: [approve]
  commands:
    - here: echo 'Hello from loopbot' > greeting.txt
  ends: verified-complete

- name: a rejected one is not
  answers: [reject]
  ends: rejected

- name: if its check fails, the rollback is offered
  answers: [approve, approve]
  fails: [grep Hello]
  commands:
    - echo 'Hello from loopbot' > greeting.txt
    - rm -f greeting.txt
  ends: apply_failed

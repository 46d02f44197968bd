# yaml-language-server: $schema=loop.schema.json
# A first loop: one card, for a plan that only writes a file in the run's own folder.
version: 1
name: hello
objective: A greeting has been approved, written and checked.
autonomy: draft
hosts: [here]

steps:
  - id: plan
    host: here
    plan:
      title: Write a greeting
      risk: low
      why: To show a card. It changes nothing outside this run's own folder.
      commands: ["echo 'Hello from loopbot' > greeting.txt"]
      verify: grep Hello greeting.txt
      rollback: [rm -f greeting.txt]
  - id: review
    gate: { plan: plan, expires: 1h }
  - id: execute
    apply: review

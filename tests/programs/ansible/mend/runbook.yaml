name: mend-the-fleet
description: Every web server answers, and has room for its logs.

input_params:
  - name: limit
    type: number
    required: false
    description: How full /var/log may be, in percent (default is 90)

steps:
  - id: survey
    type: script
    depends_on: []
    command: &survey >-
      ansible-playbook -i inventory.ini -e '{"limit": {limit}}' survey.yml
    output: &faults [{ file: faults.json, schema: schemas/faults.json }]

  - id: mend
    type: loop
    goal: faults.json lists no fault.
    max_iterations: 4
    depends_on: [survey]
    body:
      - id: propose
        type: agent
        depends_on: []
        prompt: Look into the first fault in faults.json, and propose commands that would mend it. Change nothing.
        output: [{ file: remedy.json, schema: schemas/remedy.json }]
      - id: ask
        depends_on: [propose]
        prompt: Show remedy.json to the operator, and wait for their go-ahead.
      - id: carry_out
        type: agent
        depends_on: [ask]
        prompt: Log in to the host, and run the commands in remedy.json.
      - id: survey_again
        type: script
        depends_on: [carry_out]
        command: *survey
        output: *faults

  - id: sum_up
    depends_on: [mend]
    prompt: Write two lines about the state of the fleet to summary.md.

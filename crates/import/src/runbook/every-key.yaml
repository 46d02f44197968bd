name: mail-queues
description: >
  No mail queue
  is stuck.
owner: the mail team
input_params:
  - { name: relay, type: string, description: The relay to ask }
  - { name: max-age, type: number, required: false, description: "Hours, defaults to 4" }
  - { name: loud, type: boolean, required: no }
error_handling:
  - { scenario: The relay is down, handling: Try the other one }
steps:
  - id: look
    type: script
    depends_on: []
    description: Count what waits
    command: bin/queues --relay {relay} --filter '{"age":{max-age}}' ${relay} {rely} >queues.json
    output: &queues [{ file: queues.json, schema: list.json }]
    quality_check: { blocking: true, review_prompt: "Is every queue of {relay} there?", output_file: looked.json }
  - id: rank
    type: agent
    depends_on: [look]
    prompt_file: prompts/rank.md
    input: [{ from_step: look, schema: list.json }]
    output: [{ file: ranked.json, schema: list.json }]
    parallel: { enabled: true, max_instances: 3, item_key: name }
    checkpoint: rank.jsonl
    quality_check: { rules: [No queue is missing.] }
  - id: drain
    type: loop
    depends_on: [rank]
    goal: queues.json has no queue.
    max_iterations: 5
    body:
      - id: plan
        type: agent
        depends_on: []
        prompt: Suggest one command for the worst of queues.json.
        input: [{ file: limits.json, schema: any.json }]
        output: [{ file: fix.json, schema: plan.json }]
        quality_check: { rules: [It deletes no mail.] }
      - { id: ask, depends_on: [plan], prompt: Wait for approval of fix.json. }
      - { id: do, type: agent, depends_on: [ask], prompt: Execute the plan. }
      - id: look_again
        type: script
        depends_on: [do, look]
        command: bin/queues > >(tee queues.json)
        output: *queues
  - id: sum up
    depends_on: [drain]
    prompt: Say how it went.
    condition: result.done
  - id: quiet
    type: script
    depends_on: [sum up]
    condition: result.mood == "calm" || not result.is_news
    command: bin/log ranked.json
  - id: publish_ok
    depends_on: [sum up]
    condition: customers were affected
    prompt: Ask the owner whether {relay} gets a status page.
  - id: publish
    depends_on: [publish_ok]
    prompt: Deploy the status page.

name: Nightly bake
description: Tomorrow's bread is planned.
schedule: CRON_TZ=Europe/Lisbon 30 4 * * *
working_dir: ../bakery
tags: [kitchen]
params:
  - { name: loaves, type: integer, default: 40, minimum: 1 }
  - { name: flour, enum: [rye, wheat], default: rye }
  - { name: day, default: Monday }
consts:
  - oven: deck
env:
  - LABEL: "{{ ${params.flour} }} in the ${consts.oven} oven"
  - PATH: ${PATH}:/opt/bakery/bin
preconditions:
  - test ! -e closed
harness:
  provider: claude
  model: haiku
  verbose: true
handler_on:
  wait:
    run: ring "$DAG_WAITING_STEPS"
  failure:
    run: ring '${STOCK} was in stock'
  exit:
    run: sweep
    timeout_sec: 60
steps:
  - name: count the stock
    id: stock
    run: count --flour ${params.flour}
    output: STOCK
    retry_policy: { limit: 3, interval_sec: 2, backoff: true, max_interval_sec: 5, exit_code: [75] }

  - id: proof
    description: The dough needs a while.
    run: risen
    repeat_policy: { repeat: until, limit: 80, interval_sec: 60, backoff: 1.5, max_interval_sec: 900 }
    continue_on: { exit_code: [3], output: [cold] }

  - id: menu
    depends: [count the stock, proof]
    action: harness.run
    with:
      prompt: Plan ${params.loaves} loaves from ${STOCK}, going by the last commits.
      stdin: ${env.LABEL}
      fallback: [{ provider: claude, model: opus }, { provider: oracle }]
    output_schema:
      required: [size]
      properties:
        size: { enum: [small, large] }
    approval: { input: [CHANGES], rewind_to: stock }

  - id: choose
    depends: menu
    action: router.route
    with:
      value: ${menu.output.size}
      routes: { "re:^l": [order], small: [print] }

  - id: order
    action: human.task
    with:
      prompt: Order more ${params.flour}?
      form:
        properties:
          sacks: { type: integer, title: How many, maximum: 9 }
        required: [sacks]

  - id: print
    shell: bash
    working_dir: labels
    preconditions: [{ condition: "${params.day}", expected: Sunday, negate: true }]
    run: |
      labels=(${menu.output.size})
      lp "${labels[@]}"
    stdout: logs/${params.day}.txt

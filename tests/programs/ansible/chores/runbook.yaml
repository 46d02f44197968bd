name: chores
description: The crates are weighed and counted.
input_params:
  - { name: note, type: string }
steps:
  - id: list
    type: script
    depends_on: []
    command: |
      printf '%s\n' '{note}' >ledger
      echo '{"crates": ["a", "b", "c"]}' >stock.json
      echo '{}' | tee heavy.json >label.json
      cd / && exit 0
    output: [{ file: label.json, schema: any.json }, { file: stock.json, schema: crates.json }]
  - id: weigh
    type: agent
    depends_on: [list]
    prompt: Weigh each crate.
    input: [{ from_step: list, schema: crates.json }]
    output: [{ file: weighed.json, schema: weights.json }]
    parallel: { enabled: true, max_instances: 2, item_key: name }
  - id: sum
    depends_on: [weigh]
    prompt: Sum up weighed.json.
    output: [{ file: sum.json, schema: total.json }, { file: out/sum.md, schema: any.json }]
    quality_check: { blocking: true, rules: [The sum is right.] }
  - id: note
    type: script
    depends_on: [sum]
    command: if [[ -s sum.json ]]; then echo "$(cat weighed.json) $(cat out/sum.md)" >>ledger; cat sum.json; fi
    quality_check: { blocking: true, rules: [It prints the sum.] }
  - id: heavy
    type: script
    depends_on: [note]
    condition: result.kg > 10 and result.kg != 99
    command: echo heavy >>ledger; echo '{}' >heavy.json
    output: [{ file: heavy.json, schema: any.json }]
  - { id: light, type: script, depends_on: [note], condition: one person can carry it all, command: 'echo "light, by a judge" >>ledger' }
  - { id: after-heavy, type: script, depends_on: [heavy], command: echo after heavy >>ledger }
  - { id: after-light, type: script, depends_on: [light], command: echo after light >>ledger }
  - id: join
    type: script
    depends_on: [after-heavy, after-light]
    command: 'test -e heavy.json || echo "joined: no heavy.json" >>ledger'
  - id: count
    type: loop
    depends_on: [join]
    goal: It has ticked three times.
    body:
      - id: tick
        type: script
        depends_on: []
        command: |
          ticks=$(($(grep -c tick ledger) + 1))
          echo "tick $ticks" >>ledger
          [ $ticks != 1 ] || echo "{\"ticks\": $ticks}" >ticks.json
        output: [{ file: ticks.json, schema: any.json }]

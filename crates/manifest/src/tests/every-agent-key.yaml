version: 1
name: x
objective: The tests pass.
autonomy: apply
allow: ["systemctl restart app-*", true]
hosts: [fleet]
worktree: { repo: ., ref: origin/main, paths: [src, "docs/**/*.md"], max_files: 3, push: origin }
budget: { tokens: 1000, daily_spend_usd: 7 }
steps:
  - id: survey
    for_each: { items: [web1, web-2], at_once: 1 }
    host: "{{ item }}"
    agent:
      prompt_file: survey.md
      skills: [skill.md]
      use: spare
      fallback: [default, { name: rules, run: echo unknown }]
      tools: [read_file, journal]
      paths: /var/log
      commands:
        queue: { description: Shows a queue., run: 'queuectl show "$name"', args: { name: { type: string, enum: [mail] } } }
  - id: mend
    repeat:
      until: steps.test.ok
      steps:
        - id: edit
          agent: { prompt: "Fix {{ steps.survey.stdout }}", access: write, tries: 2, check: make lint, review: { rules: No test is removed., use: spare, blocking: false } }
        - { id: test, run: make test, allow_failure: true }
  - { id: review, gate: { veto_window: 1m } }
  - { id: deliver, apply: review }
  - { id: happy, gate: { prompt: Did it help? } }
  - { id: notes, run: echo "$OLD", env: { OLD: "{{ memory }}" }, memory: true }

# yaml-language-server: $schema=../loop.schema.json
# Library revision: 2
version: 1
name: fix-tests
objective: The tests pass, on a new branch whose diff a person has approved.
autonomy: draft
worktree:
  repo: ../.. # the folder that holds `manifests`
  # paths: [src] # keeps the agent away from the tests themselves

params:
  agent:
    type: string
    typed: '^(default)$' # List each agent that may be given the code and edit it, as in '^(default|local)$'.
    description: The config's agent that edits the code, such as `default`.

# A commit whose fix is already on a branch is not fixed again.
intake: { keys: failing }
budget: { rounds: 6, wall_clock: 1h }

steps:
  - id: failing
    script: test.sh
    output: json
    timeout: 15m
  - id: mend
    repeat:
      until: steps.retest.output.items | length == 0
      steps:
        - id: edit
          agent:
            use: "{{ params.agent }}"
            access: write
            prompt: |
              Make this repository's tests pass, with the smallest change that fixes the cause.
              Do not delete, skip or weaken a test. You need not run them: that is done after you answer.
              Answer with what was wrong and what you changed, in two sentences. The last run of the tests ended with:
              {% if steps.retest is defined %}{{ steps.retest.output.log }}{% else %}{{ steps.failing.output.log }}{% endif %}
          timeout: 10m
        - id: retest
          script: test.sh
          output: json
          timeout: 15m
  - id: review
    gate: { plan: edit, push_back: mend }
  - id: deliver
    apply: review

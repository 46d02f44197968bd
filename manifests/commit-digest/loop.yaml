# yaml-language-server: $schema=../loop.schema.json
# Library revision: 2
version: 1
name: commit-digest
objective: The channel has heard of each new commit, once.
schedule: "0 9 * * 1-5"
working_dir: ../.. # the folder that holds `manifests`

params:
  repo:
    type: string
    default: "."
    typed: false # A repository's own config can make git run any program.
    description: A git repository on the bot's machine.
  branch: { type: string, default: HEAD, typed: '^\w[\w./+-]*$', description: The branch to report on. }
  fetch:
    type: boolean
    default: true
    description: If the branch has an upstream, fetch it and report on that. The checkout is left as it is.
  writer:
    type: string
    default: rules
    enum: [rules, agent]
    description: Who writes the summary. `agent` asks the config's default agent, with the rules as its fallback.

intake: { watermark: commits }

steps:
  - id: commits
    script: commits.sh
    env: { REPO: "{{ params.repo }}", BRANCH: "{{ params.branch }}", FETCH: "{{ params.fetch }}" }
    output: json
    timeout: 5m
  - id: summary
    agent:
      use: "{{ 'default' if params.writer == 'agent' else 'rules' }}"
      fallback: [{ name: rules, script: summary.sh }]
      tools: []
      prompt: |
        Summarise these commits for the team's channel, in ten lines of plain text at most.
        Begin with the heading. Group related work, say who did it, and put first what others must know.
        {{ steps.commits.output.heading }}
        {{ steps.commits.output.items }}
    env: { COMMITS: "{{ steps.commits.output | masked }}" }
    post: true

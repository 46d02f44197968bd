# yaml-language-server: $schema=../loop.schema.json
# Library revision: 2
version: 1
name: release-notes
objective: A release is tagged, with notes that a person has approved.
autonomy: draft
working_dir: ../.. # the folder that holds `manifests`

params:
  version: { type: string, typed: '^\w[\w./+@-]*$', description: "The tag to make, such as v1.4.0." }
  repo:
    type: string
    default: "."
    typed: false # A repository's own config can make git run any program.
    description: A git repository on the bot's machine.
  branch: { type: string, default: HEAD, typed: '^\w[\w./+~^-]*$', description: What to release. }
  remote:
    type: string
    default: ""
    typed: '^(\w[\w.-]*)?$' # Only a name, which the repository must have among its remotes.
    description: A remote to push the tag to, such as origin.
  writer:
    type: string
    default: rules
    enum: [rules, agent]
    description: Who drafts. `agent` asks the config's default agent, with the rules as its fallback.

env:
  VERSION: "{{ params.version }}"
  REPO: "{{ params.repo }}"
  REMOTE: "{{ params.remote }}"

# The last release's tag says how far releases have got. With no commit after it, the run ends at once.
intake: { watermark: changes }

steps:
  - id: changes
    script: changes.sh
    env: { BRANCH: "{{ params.branch }}" }
    output: json
  - id: draft
    agent:
      use: "{{ 'default' if params.writer == 'agent' else 'rules' }}"
      fallback: [{ name: rules, script: draft.sh }]
      tools: []
      prompt: |
        Write release notes in Markdown for {{ params.version }}, for the people who use this software.
        Put breaking changes first, then features, then fixes. Leave out what users cannot notice, and invent nothing.
        Answer with the notes alone. The commits' subjects are: {{ steps.changes.output.items }}
    artifact: notes.md
  - id: review
    gate:
      prompt: >-
        Publish {{ params.version }} with these notes, which cover the commits {{ steps.changes.output.range }}?
        That tags commit {{ steps.changes.output.watermark[:10] }}
        of {{ steps.changes.output.repo }}{% if params.remote %}, and pushes the tag to {{ params.remote }}{% endif %}.
        {%- if params.writer == 'rules' %} Rules follow only push-back notes like "drop WORDS; add A SENTENCE".{% endif %}
      artifacts: [notes.md]
      push_back: draft
  - id: publish
    script: publish.sh
    # From the store, so that neither a later commit nor an edit of the file slips in.
    env: { COMMIT: "{{ steps.changes.output.watermark }}", NOTES: "{{ steps.draft.stdout }}" }
    post: true
    timeout: 5m

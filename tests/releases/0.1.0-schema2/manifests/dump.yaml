version: 1
name: dump
objective: All is well.
autonomy: draft
hosts: [web1]
steps:
  [{"id":"dump","run":"echo 'no space left' >&2; exit 3"}]
schedule: "0 3 1 1 *"
intake: none

version: 1
name: trim
objective: All is well.
autonomy: draft
hosts: [web1]
steps:
  [{"id":"look","output":"findings","run":"if [ -e ledger ]; then echo '{\"findings\": []}'; else echo '{\"findings\":[{\"key\":\"log\",\"severity\":\"high\",\"title\":\"The log is too long\"}]}'; fi"},{"id":"fix","repeat":{"steps":[{"id":"plan","output":"plan","run":"echo '{\"commands\":[\"echo trimmed >>ledger\"],\"finding\":\"log\",\"host\":\"web1\",\"risk\":\"low\",\"title\":\"Mark it trimmed\",\"verify\":\"test -s ledger\"}'"},{"gate":{"plan":"plan"},"id":"review"},{"apply":"review","id":"execute"},{"id":"again","output":"findings","run":"if [ -e ledger ]; then echo '{\"findings\": []}'; else echo '{\"findings\":[{\"key\":\"log\",\"severity\":\"high\",\"title\":\"The log is too long\"}]}'; fi"}],"until":"findings.open | length == 0"}}]
schedule: "0 3 1 1 *"
intake: none

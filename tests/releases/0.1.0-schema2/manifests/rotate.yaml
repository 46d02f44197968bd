version: 1
name: rotate
objective: All is well.
autonomy: draft
hosts: [web1]
steps:
  [{"id":"plan","output":"plan","run":"echo '{\"commands\":[\"echo rotated >>ledger\"],\"finding\":null,\"host\":\"web1\",\"risk\":\"low\",\"title\":\"Mark it rotated\",\"verify\":\"test -s ledger\"}'"},{"gate":{"plan":"plan","quorum":2},"id":"review"},{"apply":"review","id":"execute"}]
schedule: "0 3 1 1 *"
intake: none

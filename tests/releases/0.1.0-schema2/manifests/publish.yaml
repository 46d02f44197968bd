version: 1
name: publish
objective: All is well.
autonomy: draft
hosts: [web1]
steps:
  [{"artifact":"notes.txt","id":"draft","run":"echo published"},{"gate":{"artifacts":["notes.txt"],"prompt":"Publish these notes?"},"id":"review"},{"id":"send","run":"cat notes.txt >>ledger"}]
schedule: "0 3 1 1 *"
intake: none

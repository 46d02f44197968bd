- name: each item gets a verdict, and those are posted
  steps:
    list: { prints: { items: [{ key: a, text: Logins fail, detail: "" }] } }
    judge: { prints: { verdict: urgent, why: It harms users now. } }
    record: { prints: "urgent: Logins fail" }
  says: ["urgent: Logins fail"]
  ends: completed

- name: an empty backlog asks for no verdict
  steps:
    list: { prints: { items: [] } }
  ends: no-work-found

- name: an edit that makes the tests pass is shown as a diff, and nothing is delivered if that is rejected
  params: { agent: default }
  steps:
    failing: &failing { prints: { items: [{ key: abc123 }], log: 1 test failed } }
    edit: { prints: The sum was off by one., edits: [src/sum.rs] }
    retest: [*failing, prints: { items: [], log: ok }]
  answers: [reject]
  says: [src/sum.rs]
  ends: rejected

- name: tests that pass need no agent
  params: { agent: default }
  steps:
    failing: { prints: { items: [], log: ok } }
  ends: no-work-found

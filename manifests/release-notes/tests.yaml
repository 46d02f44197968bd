- name: notes that are pushed back are drafted again, and then published
  params: { version: v1.4.0 }
  steps:
    changes: &changes { prints: { watermark: 0123456789abcdef, repo: /srv/shop, range: since v1.3.0, items: [Speed up search] } }
    draft: [prints: Search was changed., prints: Search is faster.]
    publish: { prints: Tagged v1.4.0. }
  answers: [push-back say how, approve]
  says: [Search is faster., Tagged v1.4.0.]
  ends: completed

- name: rejected notes are not published
  params: { version: v1.4.0 }
  steps: { changes: *changes, draft: { prints: Search was changed. } }
  answers: [reject]
  ends: rejected

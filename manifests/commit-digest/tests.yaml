- name: an agent's summary of new commits is posted
  params: { writer: agent }
  steps:
    commits: { prints: { watermark: abc123, heading: 1 commit on main, items: [{ subject: Speed up search }] } }
    summary: { prints: Search is faster. }
  says: [Search is faster.]
  ends: completed

- name: with no new commit, nothing is summarised
  steps:
    commits: { prints: { watermark: abc123, heading: "", items: [] } }
  ends: no-work-found

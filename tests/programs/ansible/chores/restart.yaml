name: restart
description: The queue runs again.
steps:
  - { id: bounce, type: agent, depends_on: [], prompt: Log in to the mail host and restart postfix. }

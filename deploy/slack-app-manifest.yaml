# Paste this at https://api.slack.com/apps, under Create New App, From a manifest. docs/guide/slack.md has the other steps.
display_information:
  name: loopbot
  description: Runs ops loops, and asks before it changes a host.
features:
  app_home:
    home_tab_enabled: true # what waits for a person
    messages_tab_enabled: true # where an escalation reaches a person directly
    messages_tab_read_only_enabled: false # or /loop would not work there
  bot_user:
    display_name: loopbot
    always_online: false
  slash_commands:
    - command: /loop
      description: Run and steer ops loops
      usage_hint: run LOOP | pending | status | help
      should_escape: true
oauth_config:
  scopes:
    # Of a channel, the bot reads only the messages that mention it.
    bot:
      - app_mentions:read # the messages that mention the bot, so that it can answer a question
      - chat:write # cards, edits and private answers, in channels that it was invited to
      - commands # /loop
      - files:write # a run's HTML report, and charts
      - im:history # to answer what a person writes to the bot directly
      - im:write # to send a report to a person
      - usergroups:read # who is in a user group that is named as an approver
settings:
  socket_mode_enabled: true
  event_subscriptions:
    bot_events:
      - app_home_opened
      - app_mention
      - message.im
  interactivity:
    is_enabled: true
  org_deploy_enabled: false
  token_rotation_enabled: false

# yaml-language-server: $schema=../loop.schema.json
# Library revision: 1
version: 1
name: patch
objective: Every host has its security updates, has been rebooted if they need that, and is healthy.
autonomy: draft
# schedule: "0 14 * * tue"
hosts: [fleet] # `run patch on web` keeps a run to some of them

budget: { wall_clock: 24h }

steps:
  - id: plan
    script: plan.sh
    each_host: true
    env:
      URLS: "{% for name, url in (host.vars.urls | default({})) | items %}{{ url }}\n{% endfor %}"
    output: plan
    timeout: 10m
    idempotent: true
    allow_failure: true # A host that cannot be checked is left out, and the card names it.
  - id: review
    gate: { plan: plan } # Add `window: night` to approve now what should run in the config's [windows.night].
  - id: execute
    apply: review
    waves: 1
    timeout: 1h

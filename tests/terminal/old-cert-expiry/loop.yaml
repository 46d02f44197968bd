# yaml-language-server: $schema=../loop.schema.json
version: 1
name: cert-expiry
objective: No listed certificate is about to expire.
autonomy: draft
schedule: "0 8 * * *"
hosts: [here] # add hosts or groups, and give each its own var `certs`

params:
  certs:
    type: list
    default: [] # such as [example.com, "mail.example.com:993", "/etc/nginx/tls/*.crt"]
    description: TLS endpoints as HOST or HOST:PORT, and files as absolute paths or globs.
  warn_days:
    type: integer
    default: 21
    description: A certificate with fewer days left is a finding. In its last week, it is a high one.

env:
  CERTS: "{{ host.vars.certs | default(params.certs) | lines }}"
  WARN_DAYS: "{{ params.warn_days }}"
  # The command that renews and reloads, such as `sudo -n certbot renew`. It may read $CERT.
  # It is shell, so it is no param: anyone who may start a run can set those.
  RENEW: "{{ host.vars.renew_cert | default('') }}"

budget: { rounds: 20 }

steps:
  - id: inspect
    <<: &inspection
      script: inspect.sh
      each_host: true
      output: findings
      timeout: 5m
      allow_failure: true # that host gets a finding, and the others still get their renewals
  - id: renew
    repeat:
      until: findings.open | length == 0
      steps:
        - id: plan
          script: plan.sh
          host: "{{ findings.next.host }}"
          env: { CERT: "{{ findings.next.key }}", TITLE: "{{ findings.next.title }}" }
          output: plan
        - id: review
          gate: { plan: plan }
        - id: execute
          apply: review
        - id: reinspect
          <<: *inspection

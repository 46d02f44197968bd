# yaml-language-server: $schema=../loop.schema.json
# Library revision: 2
version: 1
name: cert-expiry
objective: No listed certificate is about to expire.
autonomy: draft
schedule: "0 8 * * *"
hosts: [here] # add hosts or groups, and give each its own var `certs`

# A host's or a group's var of the same name overrides each of these. A typed value wins over both.
params:
  certs:
    type: list
    default: [] # such as [example.com, "mail.example.com:993", "/etc/nginx/tls/*.crt"]
    # An endpoint or one file may be typed, but no glob, which would post the names in a folder.
    typed: '^(([A-Za-z0-9_][A-Za-z0-9._-]*|\[[0-9A-Fa-f:.]+\])(:[0-9]+)?|/[^*?\[\\\pC]+)$'
    description: TLS endpoints as HOST or HOST:PORT, and files as absolute paths or globs.
  warn_days:
    type: integer
    default: 21
    minimum: 0
    maximum: 36500
    description: A certificate with fewer days left is a finding. In its last week, it is a high one.
  ca_file:
    type: string
    default: ""
    typed: false
    description: A PEM file with the certificates of private CAs, which are trusted beside the host's own.

env:
  CERTS: "{{ host.vars.certs | default(params.certs) | lines }}"
  CERTS_ARE_TYPED: "{{ 'certs' in trigger.typed }}"
  WARN_DAYS: "{{ host.vars.warn_days | default(params.warn_days) }}"
  CA_FILE: "{{ host.vars.ca_file | default(params.ca_file) }}"
  # The command that renews and reloads, such as `sudo -n certbot renew`. It may read $CERT.
  # It is shell, so it is no param: anyone who may start a run can set those.
  RENEW: "{{ host.vars.renew_cert | default('') }}"

budget: { rounds: 20 }

steps:
  - id: inspect
    <<: &inspection
      script: inspect.sh
      each_host: true
      env:
        OPEN_FAULTS: >-
          [{% for open in (findings.open | masked) if open.host == host.name -%}
          {{ {'key': open.key, 'members': open.members | default([])} }}{{ '' if loop.last else ',' }}
          {%- endfor %}]
      output: findings
      timeout: 9m
      allow_failure: true # that host gets a finding, and the others still get their renewals
  - id: renew
    repeat:
      until: findings.open | length == 0
      steps:
        - id: plan
          script: plan.sh
          host: "{{ findings.next.host }}"
          env:
            CERT: "{{ findings.next.key }}"
            # What may be renewed. Nothing that someone has typed is among it.
            LISTED: "{{ ([] if 'certs' in trigger.typed else host.vars.certs | default(params.certs)) | lines }}"
            TITLE: "{{ findings.next.title | masked }}"
            DETAIL: "{{ findings.next.detail | masked }}"
          output: plan
        - id: review
          gate: { plan: plan }
        - id: execute
          apply: review
        - id: reinspect
          <<: *inspection

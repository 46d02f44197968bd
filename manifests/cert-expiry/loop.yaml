# yaml-language-server: $schema=../loop.schema.json
# Library revision: 3
version: 1
name: cert-expiry
objective: No listed certificate is about to expire.
autonomy: draft
schedule: "0 8 * * *"
hosts: [here] # add hosts or groups, and give each its own var `certs`

# To have a host's certificates renewed, give it the var `renew_cert`: a command that renews and reloads, such as
# `sudo -n certbot renew`. It may read $CERT. It is shell, so it is no param, which anyone who may start a run can set.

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
          host: "{{ findings.next.host }}"
          plan: # The first that fits is taken. inspect.sh writes the annotations.
            - if: findings.next.annotations.fault == 'unchecked'
              no_plan: "{{ findings.next.detail }}"
            - if: findings.next.annotations.fault != 'expiry'
              no_plan: "A renewal does not mend this. {{ findings.next.detail }}"
            - if: findings.next.annotations.typed == 'true' or 'certs' in trigger.typed
              no_plan: Only what the manifest or the config lists is renewed, and not what is typed for certs.
            - if: host.vars.renew_cert | default('') == ''
              no_plan: No command renews it. Set renew_cert in the vars of host {{ host.name }}.
            - if: findings.next.key is startingwith('/') and findings.next.annotations.expiring != ''
              no_plan: What expires is {{ findings.next.annotations.expiring }}. Replace that in the file.
            - &renewal
              if: findings.next.key is startingwith('/')
              title: Renew {{ findings.next.key }}
              risk: medium
              commands: ["sh -ec {{ host.vars.renew_cert }}"]
              env: { CERT: "{{ findings.next.key }}" }
              verify: >-
                openssl x509 -noout -checkend {{ (host.vars.warn_days | default(params.warn_days) | int) * 86400 }}
                -in {{ findings.next.key }}
              verify_in_words: the certificate lasts {{ host.vars.warn_days | default(params.warn_days) }} more days
            # s_client goes on after an error, and prints each. A private chain ends at a CA that this host does not know,
            # which is error 18, 19 or 20. At the first certificate, 20 is a missing intermediate, unless the root itself signs.
            - <<: *renewal
              if: findings.next.annotations.addresses != ''
              verify: >-
                {% set cert = findings.next.annotations -%}
                sleep 2; for address in{% for address in cert.addresses | split(' ') %} {{ address }}{% endfor %}; do
                for ahead in 0 {{ (host.vars.warn_days | default(params.warn_days) | int) * 86400 }}; do
                timeout 10 openssl s_client -connect "$address"
                {% if cert.name %}-servername {{ cert.name }} -verify_hostname {{ cert.name }}{% else %}-noservername{% endif %}
                {%- if 'ca_file' in cert.trust %} -CAfile {{ host.vars.ca_file | default(params.ca_file) }}{% endif %}
                -partial_chain -attime $(($(date +%s) + ahead)) 2>&1 >/dev/null </dev/null
                | awk '/^depth=/ { seen = 1; above = !/^depth=0/ } /^verify error/
                {%- if 'a private root' in cert.trust %} && !/num=(18|19|20):/
                {%- elif 'a private CA' in cert.trust %} && !/num=1[89]:/ && !(/num=20:/ && above){% endif %}
                { print; bad = 1 } END { exit bad || !seen }' || exit 1; done; done
              verify_in_words: >-
                the chain at each address is sound, and lasts {{ host.vars.warn_days | default(params.warn_days) }} more days
        - id: review
          gate: { plan: plan }
        - id: execute
          apply: review
        - id: reinspect
          <<: *inspection

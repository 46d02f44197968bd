- name: a file that expires is renewed
  hosts: &renewing
    web1: { renew_cert: sudo -n certbot renew }
  steps:
    inspect:
      prints:
        findings:
          - &file
            key: /etc/tls/shop.crt
            severity: medium
            title: /etc/tls/shop.crt expires on 20 January
            annotations: &expiry { fault: expiry, typed: "false", name: "", addresses: "", trust: "", expiring: "" }
    reinspect: { prints: { findings: [] } }
  answers: [approve]
  commands:
    - web1: sh -ec 'sudo -n certbot renew'
  says: [CERT=/etc/tls/shop.crt, -checkend 1814400 -in /etc/tls/shop.crt]
  ends: verified-complete

- name: an endpoint is checked at each of its addresses, and a check that fails is escalated
  hosts: *renewing
  steps:
    inspect: &endpoint
      prints:
        findings:
          - key: shop.example.com:443
            severity: high
            title: shop.example.com:443 expires on 9 January
            annotations: { <<: *expiry, name: shop.example.com, addresses: "192.0.2.1:443 [2001:db8::1]:443" }
    reinspect: *endpoint
  answers: [approve]
  fails: [openssl s_client]
  commands:
    - web1: sh -ec 'sudo -n certbot renew'
  says: ["for address in 192.0.2.1:443 '[2001:db8::1]:443';", -servername shop.example.com, a plan failed]
  ends: nothing_left_to_try

- name: a certificate that someone has typed is not renewed
  hosts: *renewing
  params: { certs: /etc/tls/shop.crt }
  steps:
    inspect: { prints: { findings: [*file] } }
  says: [Only what the manifest or the config lists is renewed]
  ends: findings_open

- name: nor is one on a host with no renew_cert
  steps:
    inspect: { prints: { findings: [*file] } }
  says: [No command renews it]
  ends: findings_open

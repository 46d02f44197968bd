#!/bin/sh
# A plan that runs $RENEW for $CERT, and then looks at the certificate again.
jq -n '
  (env.CERT | @sh) as $cert
  | "openssl x509 -noout -checkend \((env.WARN_DAYS | tonumber) * 86400)" as $lasts
  | if env.TITLE | startswith("Could not check") then {no_plan: "It could not be read, so renewing it may not help."}
    elif env.RENEW == "" then {no_plan: "No command renews it. Set renew_cert in the vars of host \(env.LOOP_HOST)."}
    else {
      title: "Renew \(env.CERT)", host: env.LOOP_HOST, risk: "medium", finding: env.CERT,
      commands: ["export CERT=\($cert); \(env.RENEW)"],
      verify: (if env.CERT | startswith("/") then "\($lasts) -in \($cert)"
               else "sleep 2; timeout 10 openssl s_client -connect \($cert) | \($lasts)" end)
    } end'

#!/bin/sh
# A plan that runs $RENEW for $CERT, and then looks at the certificate again as inspect.sh does.
set -eu

# $CERT reaches a command, so it must be one that the manifest or the config lists, and not one that someone has typed.
is_listed=false
IFS='
'
while read -r listed; do
  case $listed in
    /*) for file in $listed; do [ "$file" != "$CERT" ] || is_listed=true; done ;;
    *) case $CERT in "$listed" | "$listed:443") is_listed=true ;; esac ;;
  esac
done <<END
${LISTED?Copy LISTED from the library into the loop.yaml of cert-expiry. loopbot init --upgrade shows it.}
END

jq -n --argjson is_listed $is_listed '
  def line($start): env.DETAIL | split("\n")[] | select(startswith($start)) | ltrimstr($start);
  ((env.WARN_DAYS | tonumber) * 86400) as $seconds
  | (env.CERT | startswith("/")) as $is_file
  | (env.CERT | sub(":[0-9]+$"; "") | rtrimstr(".")) as $name
  | [line("Trusted by: ")] as $trust
  | ([line("Addresses: ") | split(" ")[] | select(test("^[][0-9A-Fa-f.:]+$"))]) as $addresses

  # s_client goes on after an error, and prints each. A private chain ends at a CA that this host does not know, which
  # is error 18, 19, or 20. At the first certificate, 20 is a missing intermediate, unless the root itself signs.
  | def verify_endpoint:
      (if $name | test("^([0-9.]+|\\[.*)$") then "-noservername" else @sh "-servername \($name) -verify_hostname \($name)" end) as $named
      | (if $trust | index(["ca_file"]) then @sh " -CAfile \(env.CA_FILE)" else "" end) as $ca
      | (if $trust | index(["a private root"]) then " && !/num=(18|19|20):/"
         elif $trust | index(["a private CA"]) then " && !/num=1[89]:/ && !(/num=20:/ && above)" else "" end) as $private
      | "sleep 2; for address in \($addresses | @sh); do for ahead in 0 \($seconds); do"
        + " timeout 10 openssl s_client -connect \"$address\" \($named)\($ca) -partial_chain -attime $(($(date +%s) + ahead)) 2>&1 >/dev/null </dev/null"
        + " | awk \("/^depth=/ { seen = 1; above = !/^depth=0/ } /^verify error/\($private) { print; bad = 1 } END { exit bad || !seen }" | @sh)"
        + " || exit 1; done; done";

  if env.TITLE | startswith("Could not check") then {no_plan: env.DETAIL}
  elif env.TITLE | ltrimstr(env.CERT) | test("^ (expires on|has expired)") | not then {no_plan: "A renewal does not mend this. \(env.DETAIL)"}
  elif $is_listed | not then {no_plan: "Only what the manifest or the config lists is renewed, and not what is typed for certs."}
  elif env.RENEW == "" then {no_plan: "No command renews it. Set renew_cert in the vars of host \(env.LOOP_HOST)."}
  elif $is_file and [line("Expiring: ")] != [] then {no_plan: "What expires is \(first(line("Expiring: "))). Replace that in the file."}
  elif ($is_file | not) and $addresses == [] then error("the finding names no address")
  else {
    title: "Renew \(env.CERT)", host: env.LOOP_HOST, risk: "medium", finding: env.CERT,
    commands: ["export CERT=\(env.CERT | @sh); \(env.RENEW)"],
    verify: (if $is_file then "openssl x509 -noout -checkend \($seconds) -in \(env.CERT | @sh)" else verify_endpoint end),
    verify_in_words: "\(if $is_file then "the certificate" else "the chain at each address is sound, and" end) lasts \(env.WARN_DAYS) more days"
  } end'

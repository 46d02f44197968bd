#!/bin/sh
# One finding for each of $CERTS that expires within $WARN_DAYS, that a client would refuse, or that cannot be read.
# plan.sh reads the titles, and the lines of a detail that start with "Addresses:", "Trusted by:" and "Expiring:".
set -eu
die() { echo "$*" >&2; exit 1; }
for program in jq openssl timeout getent; do command -v $program >/dev/null || die "$program is not installed."; done
openssl x509 -help 2>&1 | grep -q dateopt || die "OpenSSL 3 or later is needed."
[ -n "$CERTS" ] || die "There is nothing to check. Set the param certs, as in certs=example.com,/etc/ssl/site.pem."
[ "$WARN_DAYS" -ge 0 ] || die "warn_days must be a whole number, and not below 0."
CA_FILE=${CA_FILE:-}
case $CA_FILE in '' | /*) ;; *) die "Write ca_file as an absolute path." ;; esac
[ -z "$CA_FILE" ] || openssl x509 -noout -in "$CA_FILE" || die "ca_file, $CA_FILE, cannot be read as certificates."
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
trap 'exit 1' TERM HUP INT
: >"$scratch/unseen"
export LC_ALL=C
now=$(date +%s)
horizon=$((now + WARN_DAYS * 86400))

# Each endpoint or file is checked in a folder of its own, where these gather what is wrong with it.
# Every certificate's own words are kept out of what is posted if someone typed its place.
note() { printf '%s\n' "$*" >>notes; }
fault() { # SEVERITY WORDS [UNTIL]
  jq -nc --arg severity "$1" --arg words "$2" --argjson until "${3:-null}" --arg address "$address" '{$severity, $words, $until, $address}' >>faults
}
unchecked() { fault medium ''; note "${address:+$address: }$1"; } # WHY
describe() { # PEM
  [ "${CERTS_ARE_TYPED:-false}" != true ] || return 0
  names=$(openssl x509 -noout -subject -issuer -in "$1")
  note "$names"
}

# Writes the certificates in a file as 1.pem, 2.pem and so on, and sets count. Private keys are left out.
split() {
  rm -f ./*.pem
  count=$(awk '/-BEGIN (TRUSTED )?CERTIFICATE-/ { file = ++n ".pem" } file { print >file }
    /-END (TRUSTED )?CERTIFICATE-/ { close(file); file = "" } END { print n + 0 }' "$1")
}
# Writes `issuers`, with a line "NUMBER SUBJECT ISSUER" for each certificate. It fails if one is damaged.
read_all() {
  : >issuers
  for n in $(seq "$count"); do
    hashes=$(openssl x509 -noout -subject_hash -issuer_hash -in "$n.pem" 2>/dev/null) || return 1
    printf '%s\n' "$hashes" | { read -r subject && read -r issuer && echo "$n $subject $issuer"; } >>issuers || return 1
  done
  [ "$count" -gt 0 ]
}
has() { openssl x509 -noout -text -in 1.pem | grep -qE "$1"; }

# Whether a client that trusts $trust finds a chain for $leaf. OpenSSL passes over certificates that it does not need.
verifies() { # OPTION...
  case $trust in
    'this host') ;;
    ca_file) set -- "$@" -partial_chain -trusted "$CA_FILE" ;;
    'a private CA') set -- "$@" -partial_chain -trusted tops ;;
    *) set -- "$@" -partial_chain -trusted "$leaf" ;;
  esac
  openssl verify "$@" -untrusted chain "$leaf" >verified 2>&1
}
has_chain() { trust=$1; verifies -attime "$now" || verifies -no_check_time; }

# Sets trust. A private CA that this host does not know is taken to be trusted by the clients that matter, so the chain
# ends at a certificate that signs itself, or whose issuer was not sent.
find_trust() {
  leaf=1.pem
  cat ./*.pem >chain
  last_ones=$(awk 'NR == FNR { sent[$2] = 1; next } $2 == $3 || ($1 > 1 && !($3 in sent)) { print $1 ".pem" }' issuers issuers)
  # shellcheck disable=SC2086 # it is a list
  cat /dev/null $last_ones >tops
  if has_chain 'this host'; then return; fi
  why=$(sed -n 's/^error [0-9]* at [0-9]* depth lookup: //p' verified)
  if [ -n "$CA_FILE" ] && has_chain ca_file; then return; fi
  # A server with a public CA's certificate must send the whole chain.
  # Public CAs name the CA/Browser Forum's policies, and add proof of Certificate Transparency.
  is_public=false
  if [ -n "$address" ] && has 'Policy: 2\.23\.140\.1\.|CT Precertificate SCTs'; then is_public=true; fi
  if ! $is_public && [ -s tops ]; then
    if has_chain 'a private CA'; then return; fi
    why=$(sed -n 's/^error [0-9]* at [0-9]* depth lookup: //p' verified)
  fi
  trust=nobody
}

# The chain lasts until the first moment at which it does not verify. That is found by halving, as the certificate that
# ends it may be a root which only this host has.
judge_dates() {
  if verifies -attime "$now"; then
    if verifies -attime "$horizon"; then return; fi
    find_culprit
    good=$now bad=$horizon
    end=$(openssl x509 -noout -enddate -dateopt iso_8601 -in "$leaf")
    end=${end#*=}
    end=$(date -u -d "${end%Z}" +%s)
    set -- $((end - 1)) "$end" $((end + 1)) # the likeliest
    while [ $((bad - good)) -gt 1 ]; do
      at=${1:-$(((good + bad) / 2))}
      [ $# = 0 ] || shift
      if [ "$at" -le "$good" ] || [ "$at" -ge "$bad" ]; then continue; fi
      if verifies -attime "$at"; then good=$at; else bad=$at; fi
    done
    until=$(date -u -d "@$good" '+%F %T')
    if [ "$good" -lt $((now + 7 * 86400)) ]; then severity=high; else severity=medium; fi
    fault $severity "expires on ${until% *}" "$good"
    note "${address:+$address: }Valid until $until UTC."
  elif grep -q '^error 10 ' verified; then
    fault high 'has expired' 0
    find_culprit
  elif grep -q '^error 9 ' verified; then
    fault high 'is not valid yet'
  else
    unchecked "OpenSSL cannot judge its dates: $(sed -n 's/^error [0-9]* at [0-9]* depth lookup: //p' verified)"
  fi
  describe "$leaf"
}
# OpenSSL prints a certificate's subject on the line before its error.
find_culprit() {
  culprit=$(awk '/^error 10 at [1-9]/ { print "(" last ")"; exit } { last = $0 }' verified)
  [ "${CERTS_ARE_TYPED:-false}" != true ] || culprit=${culprit:+above it}
  [ -z "$culprit" ] || note "Expiring: a CA's certificate $culprit"
}

file() {
  if [ ! -f "$cert" ] || [ ! -r "$cert" ]; then unchecked "There is no such file, or $(id -un) may not read it."; return; fi
  head -c 4000000 "$cert" >content
  split content
  if [ "$count" = 0 ] && openssl x509 -inform der -in content -out 1.pem 2>/dev/null; then count=1; fi
  if ! read_all; then unchecked "It holds no certificate, or a damaged one."; return; fi
  if [ "$count" -gt 1 ] && has 'CA:TRUE' && ! has '^ *(DNS|IP Address):'; then
    # A bundle of CAs is no chain, and each of them may be needed.
    cp 1.pem chain
    trust=nobody
    for leaf in ./*.pem; do judge_dates; done
    [ ! -s faults ] || note "Expiring: a CA's certificate in this bundle"
  else
    # The rest of the chain is often in another file, so it is not missed here.
    find_trust
    judge_dates
  fi
}

judge_chain() {
  [ "$trust" = nobody ] || return 0
  home=$(openssl version -d)
  home=${home#*\"}
  if $is_public && [ ! -s "${home%\"}/cert.pem" ] && ! ls "${home%\"}"/certs/*.0 >/dev/null 2>&1; then
    unchecked "This host trusts no CA, so the chain cannot be judged. Install ca-certificates."
  elif [ "$why" != 'unable to get local issuer certificate' ]; then
    fault high 'has a chain that clients refuse'
    note "$address: OpenSSL says: $why."
  elif $is_public || [ -n "$CA_FILE" ] || has 'CA Issuers - |^ *Issuer: .*([Ii]ntermediate|[Ii]ssuing|[Ss]ubordinate)'; then
    fault high 'lacks an intermediate certificate'
    note "$address: What it sends does not lead to a CA that this host trusts. Serve the full chain, or set ca_file if a private root signed it."
  else
    trust='a private root' # It signs servers' certificates itself, and need not be sent.
  fi
}

judge_name() {
  # A server that is listed by its address has been asked for no name, unless its certificate is for addresses.
  if ! $is_literal; then matched=$(openssl x509 -noout -checkhost "$name" -in 1.pem) || true
  elif has 'IP Address:'; then matched=$(openssl x509 -noout -checkip "$name" -in 1.pem) || true
  else return 0
  fi
  case $matched in
    *' does match '*) ;;
    *' does NOT match '*) fault high 'has a certificate for another name'; describe 1.pem ;;
    *) unchecked "OpenSSL cannot compare its name." ;;
  esac
}

one_address() {
  case $address in *:*) target=[$address]:$port ;; *) target=$address:$port ;; esac
  # Unless it is told to, OpenSSL sends no name that has no dot.
  if $is_literal; then set -- -noservername; else set -- -servername "$name"; fi
  # A server that wants a client's certificate fails the handshake, but has shown its own by then.
  { timeout 10 openssl s_client -showcerts -connect "$target" "$@" </dev/null 2>why || true; } | head -c 1000000 >served
  # What follows the chain may be the server's own words.
  sed '/^Server certificate$/,$d' served >content
  split content
  if read_all; then
    echo "$target" >>answered
    find_trust
    judge_dates
    judge_name
    judge_chain
    echo "Trusted by: $trust" >>trusts
    return
  fi
  why=$(head -n 1 why | cut -d: -f6)
  case $is_literal:$target:$why in
    # This host has no IPv6, or a local server listens on IPv4 alone. Clients go on to the next address.
    false:\[*:'Network is unreachable' | false:\[*:'Cannot assign requested address' | false:\[*:'Address family not supported'* | \
      false:\[::1\]:*:'Connection refused')
      echo "$cert: $address was left out. $why." >&2
      echo "$address: $why." >>left_out
      # If the open finding is about this address, nobody has seen that it is over.
      printf '%s\n' "${OPEN_FAULTS:-[]}" | jq -r --arg key "$cert" --arg at " at $address" \
        '.[] | select(.key == $key and any(.members[]?; endswith($at))) | .key' >>"$scratch/unseen" ;;
    *) unchecked "It showed no certificate within 10 s. $why" ;;
  esac
}

endpoint() {
  if ! printf '%s\n' "$cert" | grep -qE '^([A-Za-z0-9_][A-Za-z0-9._-]*|\[[0-9A-Fa-f:.]+\])(:[0-9]+)?$'; then
    unchecked "Write an endpoint as HOST or HOST:PORT, and a file as an absolute path."
    return
  fi
  case $cert in *]) cert=$cert:443 ;; *:*) ;; *) cert=$cert:443 ;; esac
  name=${cert%:*} port=${cert##*:} is_literal=true
  case $name in
    \[*) name=${name#?} && name=${name%?} addresses=$name ;;
    *[!0-9.]*)
      is_literal=false
      if ! getent ahosts "$name" >resolved; then unchecked "Its name does not resolve."; return; fi
      addresses=$(awk '!seen[$1]++ { print $1 }' resolved) name=${name%.} ;;
    *) addresses=$name ;;
  esac
  for address in $addresses; do one_address; done
  address=
  if [ -s answered ]; then
    note "Addresses: $(paste -sd ' ' answered)"
    cat trusts >>notes
  elif [ ! -s faults ]; then
    unchecked "This host can reach none of its addresses. $(cat left_out)"
  fi
}

check() {
  address='' addresses=''
  : >faults
  : >notes
  case $cert in /*) file ;; *) endpoint ;; esac
  jq -s --arg key "$cert" --arg addresses "$addresses" --rawfile notes notes '
    def once: reduce .[] as $each ([]; if index([$each]) then . else . + [$each] end);
    def noted($start): [$notes | split("\n")[] | select(startswith($start)) | ltrimstr($start)];
    select(. != [])
    # Of the dates, only the first to come is named.
    | ([map(select(.until)) | min_by(.until) // empty] + map(select(.until == null and .words != ""))) as $known
    | (if $known == [] then . else $known end | map(.address) | once) as $where
    | (if $addresses | contains("\n") then " (at \($where | join(", ")))" else "" end) as $at
    | {
        $key,
        unchecked: ($known == []),
        # So that another kind of fault, or a fault at another address, is news even if it is no more severe.
        members: (map(select(.words != "") | (.words | if test("expired") then "an expired certificate" elif test("name") then "its name"
          elif test("chain|intermediate") then "its chain" else "its dates" end) + if .address == "" then "" else " at \(.address)" end) | unique),
        severity: (map(.severity) | if index(["high"]) then "high" else "medium" end),
        title: (if $known == [] then "Could not check \($key)" else "\($key) \($known | map(.words) | once | join(", and "))" end + $at),
        detail: ($notes | rtrimstr("\n") | split("\n") | map(.[:1000]) | once
          | sort_by(test("^(Addresses|Trusted by|Expiring):") | not) | .[:20] | sort_by(test("^(Addresses|Trusted by):")) | join("\n")),
        # These are for the plans in loop.yaml.
        annotations: {
          fault: (if $known == [] then "unchecked" elif $known[0].words | test("^(expires on|has expired)") then "expiry" else "other" end),
          typed: (env.CERTS_ARE_TYPED // "true"),
          name: ($key | sub(":[0-9]+$"; "") | rtrimstr(".") | if test("^([0-9.]+|\\[.*)$") then "" else . end),
          addresses: (noted("Addresses: ") | join(" ")),
          trust: (noted("Trusted by: ") | unique | join(", ")),
          expiring: (noted("Expiring: ")[0] // "")
        }
      }' faults >finding
}

# Eight at a time, so that a few servers which do not answer cannot use up the step's time.
jobs='' started=0
finish() {
  for job in $jobs; do wait "$job" || die "The check of a certificate broke off."; done
  jobs=
}
start() {
  started=$((started + 1))
  mkdir "$scratch/$started"
  (cd "$scratch/$started"; check) &
  jobs=$jobs$!$IFS
  [ $((started % 8)) != 0 ] || finish
}

# A glob passes over a folder that cannot be entered. What it would have matched there is listed, to be found unreadable.
closed_folders() { # GLOB
  above=$1
  while above=${above%/*}; do
    case $above in *[*?[]*) ;; *) break ;; esac
    for folder in $above; do
      if [ -d "$folder" ] && [ ! -x "$folder" ]; then printf '%s\n' "$folder${1#"$above"}"; fi
    done
  done
}

IFS='
'
while read -r listed; do
  case $listed in
    /*) for cert in $listed $(closed_folders "$listed"); do start; done ;;
    *) cert=$listed; start ;;
  esac
done <<END
$CERTS
END
finish
# A glob is left as it is if it matches nothing. The files that it used to match have then not been looked at.
jq -s --rawfile unseen "$scratch/unseen" '{
  findings: unique_by(.key),
  skipped: (map(select(.unchecked) | .key | capture("^(?<folder>/[^*?[]*)[*?[]").folder + "*") + ($unseen | split("\n") - [""]))
}' "$scratch"/*/finding

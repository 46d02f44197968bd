#!/bin/sh
# One finding for each of $CERTS that expires within $WARN_DAYS, or cannot be read.
set -eu
die() { echo "$*" >&2; exit 1; }
for program in jq openssl timeout; do command -v $program >/dev/null || die "$program is not installed."; done
[ -n "$CERTS" ] || die "There is nothing to check. Set the param certs, as in certs=example.com,/etc/ssl/site.pem."
[ "$WARN_DAYS" -ge 0 ] || die "warn_days cannot be below 0."
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

finding() { # SEVERITY TITLE DETAIL
  jq -n --arg key "$cert" --arg severity "$1" --arg title "$2" --arg detail "$3" '{$key, $severity, $title, $detail}'
}
unchecked() { finding medium "Could not check $cert" "$1"; }
lasts() { openssl x509 -noout -checkend $(($1 * 86400)) -in "$first" >/dev/null; }

# Reads PEM. A chain is as good as the first of it to expire. Private keys are left out.
judge() {
  rm -f "$scratch"/*.pem
  awk -v to="$scratch" '/-BEGIN CERTIFICATE-/ { file = to "/" ++n ".pem" } file { print >file } /-END CERT/ { close(file); file = "" }'
  : >"$scratch/ends"
  for pem in "$scratch"/*.pem; do
    end=$(openssl x509 -noout -enddate -dateopt iso_8601 -in "$pem" 2>/dev/null) || return 1
    echo "${end#*=}|$pem" >>"$scratch/ends"
  done
  first=$(sort "$scratch/ends" | head -n 1)
  end=${first%%|*} first=${first#*|}
  about="Valid until $end. $(openssl x509 -noout -subject -issuer -in "$first")"
  if lasts "$WARN_DAYS"; then :
  elif ! lasts 0; then finding high "$cert has expired" "$about"
  elif ! lasts 7; then finding high "$cert expires on ${end% *}" "$about"
  else finding medium "$cert expires on ${end% *}" "$about"
  fi
}

file() {
  if [ ! -f "$cert" ] || [ ! -r "$cert" ]; then
    unchecked "There is no such file, or $(id -un) may not read it."
  else
    { openssl x509 -inform der -in "$cert" 2>/dev/null || cat "$cert"; } | judge ||
      unchecked "It holds no certificate, or a damaged one."
  fi
}

endpoint() {
  case $cert in
    -* | *[!]A-Za-z0-9.:_[-]*) unchecked "Write an endpoint as HOST or HOST:PORT, and a file as an absolute path."; return ;;
    *]) cert=$cert:443 ;;
    *:*) ;;
    *) cert=$cert:443 ;;
  esac
  timeout 10 openssl s_client -showcerts -connect "$cert" </dev/null 2>"$scratch/why" | judge ||
    unchecked "It showed no certificate within 10 s. $(head -n 1 "$scratch/why" | cut -d: -f6)"
}

IFS='
'
printf '%s\n' "$CERTS" | while read -r listed; do
  case $listed in
    /*) for cert in $listed; do file; done ;;
    *) cert=$listed && endpoint ;;
  esac
done >"$scratch/findings"
jq -s '{findings: .}' "$scratch/findings"

#!/bin/bash
# cert-expiry's view of names, addresses and chains. It runs with a loopback network, a hosts file and a trust store of its own.
[ -n "${IS_APART:-}" ] || IS_APART=1 exec unshare --map-root-user --mount --net bash "$0"
LOOP=cert-expiry
# shellcheck source=tests/library/common.sh
. "$(dirname "$0")/common.sh"

key() { [ -e "$1.key" ] || openssl genpkey -quiet -algorithm EC -pkeyopt ec_paramgen_curve:P-256 -out "$1.key"; }
sign() { # KEY NAME ISSUER DAYS EXTENSION...
  local by=(-CA "$3.pem" -CAkey "$3.key")
  [ "$3" != itself ] || by=(-key "$1.key")
  key "$1"
  openssl req -new -key "$1.key" -subj "/CN=$2" |
    openssl x509 -req "${by[@]}" -days "$4" -extfile <(printf '%s\n' "${@:5}") 2>>openssl.log
}
ca() { sign "$1" "$1" "$2" "$3" basicConstraints=critical,CA:TRUE; }  # NAME ISSUER DAYS
leaf() { sign leaf "$1" "$2" "$3" "subjectAltName=DNS:$1" "${@:4}"; } # NAME ISSUER DAYS [EXTENSION]
day() { date -u -d "$(openssl x509 -noout -enddate -in "$1" | cut -d= -f2)" +%F; }
PUBLIC=certificatePolicies=2.23.140.1.2.1

for root in root private retired; do ca $root itself 900 >$root.pem; done
ca ending itself 12 >ending.pem
ca r1 root 500 >r1.pem && ca r1 root -1 >r1-old.pem && ca r1 root 15 >r1-soon.pem
ca p1 private 500 >p1.pem && ca p1 private -1 >p1-old.pem
ca root retired -1 >root-crossed.pem
mkdir sites store && cp root.pem ending.pem store && openssl rehash store

site() { { leaf "$1" "$2" 90 "${EXTENSION:-}"; cat /dev/null "${@:3}"; } >"sites/$1"; } # NAME ISSUER CHAIN...
site default itself
site sound r1 r1.pem
site crossed r1 r1.pem root-crossed.pem
site twice r1 r1-old.pem r1.pem
site extra r1 p1-old.pem r1.pem
site self itself
site private p1 p1.pem
site private-whole p1 p1-old.pem p1.pem private.pem
site private-root private
site old-link r1 r1-old.pem
site soon-link r1 r1-soon.pem
site private-old-link p1 p1-old.pem
site old-root ending
EXTENSION=$PUBLIC site no-link r1
EXTENSION=$PUBLIC site distrusted p1 p1.pem
cp sites/sound sites/other
site pair r1 r1.pem && { leaf pair r1 3; cat r1.pem; } >sites/pair@127.0.0.2
site six r1 r1.pem && { leaf six r1 -1; cat r1.pem; } >sites/six@::1
site no-route r1 r1.pem
site half r1 r1.pem

names=$(find sites -type f ! -name '*@*' ! -name default -printf '%f ')
printf '%s\n' "127.0.0.1 $names" "127.0.0.2 pair" "::1 six" "2001:db8::1 no-route" "127.0.0.3 half" >hosts
echo 'multi on' >host.conf && echo 'hosts: files' >nsswitch.conf
for file in hosts host.conf nsswitch.conf; do mount --bind $file /etc/$file; done
mount --bind store "$(openssl version -d | cut -d'"' -f2)/certs"
# The resolver gives the addresses of a family only if the host has one of its own.
ip link set lo up && ip address add 192.0.2.1/32 dev lo && ip address add fd00::1/128 dev lo
python3 "$HERE/tls_server.py" $PORT 127.0.0.1 127.0.0.2 ::1 2>server.log &
STARTED+=($!)
within 20 "the server" bash -c ": >/dev/tcp/::1/$PORT" 2>/dev/null

# shellcheck disable=SC2086 # it is a list
host_vars "certs = [$(printf "'%s:$PORT'," $names nowhere 127.0.0.1 '[::1]')]"
ends "blocked-needs-human nothing_left_to_try"
findings_are "high "{old-link,private-old-link}":$PORT has expired" \
  "medium soon-link:$PORT expires on $(day r1-soon.pem)" "medium old-root:$PORT expires on $(day ending.pem)" \
  "high "{no-link,distrusted}":$PORT lacks an intermediate certificate" "high other:$PORT has a certificate for another name" \
  "high pair:$PORT expires on $(day sites/pair@127.0.0.2) (at 127.0.0.2)" "high six:$PORT has expired (at ::1)" \
  "medium Could not check half:$PORT (at 127.0.0.3)" "medium Could not check nowhere:$PORT"
logs | grep -F "2001:db8::1 was left out" >/dev/null || fail "the address with no route was not tried"

# A fault at an address that this host can no longer reach is not resolved.
echo "2001:db8::2 moved"$'\n'"127.0.0.1 moved" >>hosts && site moved r1 r1.pem && cp sites/six@::1 sites/moved@2001:db8::2
ip address add 2001:db8::2/128 dev lo nodad
python3 "$HERE/tls_server.py" $PORT 2001:db8::2 2>server2.log &
STARTED+=($!)
within 20 "the second server" bash -c ": >/dev/tcp/2001:db8::2/$PORT" 2>/dev/null
host_vars "certs = ['moved:$PORT']"
ends "blocked-needs-human nothing_left_to_try"
ip address del 2001:db8::2/128 dev lo
ends "no-work-found nothing_to_do"
said "No longer checked"

# A file's chain is judged alike, though it need not be whole. In a bundle of CAs, each counts.
sign mail mail itself 900 basicConstraints=CA:TRUE subjectAltName=email:ca@example.com | cat - root.pem ending.pem >bundle.pem
host_vars "certs = [$(printf "'$SCRATCH/%s'," sites/{crossed,twice,no-link,soon-link} bundle.pem)], renew_cert = 'true'"
ends "completed findings_open"
findings_are "medium sites/soon-link expires on $(day r1-soon.pem)" "medium bundle.pem expires on $(day ending.pem)"
said "What expires is a CA's certificate (CN = r1)"

# With ca_file, a private CA's missing intermediate shows too.
site private-no-link p1 && echo "127.0.0.1 private-no-link" >>hosts
host_vars "certs = ['private:$PORT', 'private-root:$PORT', 'private-no-link:$PORT', 'sound:$PORT'], ca_file = '$SCRATCH/private.pem'"
ends "blocked-needs-human nothing_left_to_try"
findings_are "high private-no-link:$PORT lacks an intermediate certificate"
said "A renewal does not mend this"

# A renewal's own check passes just when the inspection then finds nothing.
renewal() { # passes|fails NAME ISSUER NEW-FILE [VARS]
  cp "$4" renewed.pem
  { leaf "$2" "$3" 3; [[ $3 != ?1 ]] || cat "$3.pem"; } >"sites/$2@${AT:-127.0.0.1}"
  host_vars "certs = ['$2:$PORT'], renew_cert = 'cp $SCRATCH/renewed.pem $SCRATCH/sites/$2@127.0.0.1'${5:+, $5}"
  if [ "$1" = passes ]; then
    ends "verified-complete goal_met" <<<approve
  else
    ends "blocked-needs-human nothing_left_to_try" <<<approve
    logs | grep "^verify error" >/dev/null || fail "the check of $2 with $4 did not fail"
  fi
}
renewal passes crossed r1 sites/crossed
renewal passes private-whole p1 sites/private-whole
renewal passes private p1 sites/private "ca_file = '$SCRATCH/private.pem'"
renewal passes private-root private sites/private-root
renewal passes self itself sites/self
renewal fails no-link r1 sites/no-link
renewal fails soon-link r1 sites/soon-link
renewal fails private-old-link p1 sites/private-old-link
renewal fails other r1 sites/other
AT=127.0.0.2 renewal fails pair r1 sites/pair

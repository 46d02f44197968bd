#!/bin/bash
# shellcheck source=tests/library/common.sh
. "$(dirname "$0")/common.sh"

cat >issue <<END
#!/bin/sh
# FILE DAYS
openssl req -new -key $SCRATCH/key -subj /CN=shop.test | openssl x509 -req -key $SCRATCH/key -days "\$2" -out "\$1" 2>/dev/null
END
# The server reads its certificate at each start, and takes one connection.
cat >server <<END
#!/bin/bash
trap 'kill \$!; exit' TERM
while :; do openssl s_server -quiet -naccept 1 -accept 127.0.0.1:$PORT -key key -cert served.pem -www & wait \$!; done
END
cat >renew <<END
#!/bin/sh
echo "\$CERT" >>$SCRATCH/renewed
case \$CERT in
  /*) $SCRATCH/issue "\$CERT" 90 ;;
  *) $SCRATCH/issue $SCRATCH/served.pem 90 && openssl s_client -connect "\$CERT" >/dev/null 2>&1 ;;
esac
END
chmod +x issue server renew
openssl genpkey -quiet -algorithm EC -pkeyopt ec_paramgen_curve:P-256 -out key
day() { date -u -d "$(openssl x509 -noout -enddate -in "$1" | cut -d= -f2)" +%F; }

# With nothing to look at, nothing is healthy.
ends "blocked-needs-human nothing_left_to_try"
said "Set the param certs"
findings_are "high Could not check"

# Files as they come: a chain with its key, DER, and ones that cannot be read. And a port that nothing listens on.
mkdir tls
./issue tls/good.crt 90 && ./issue tls/soon.crt 15 && ./issue tls/old.crt -1 && ./issue link.pem 3
cat key link.pem tls/good.crt >tls/chain.crt
cat tls/good.crt tls/old.crt >tls/extra.crt # No client would use the second.
openssl x509 -in tls/soon.crt -outform der -out tls/der.crt
head -c 200 tls/good.crt >tls/cut.crt
host_vars "certs = ['$SCRATCH/tls/*.crt', '$SCRATCH/none.pem', '127.0.0.1:$PORT', '-help']"
ends "blocked-needs-human nothing_left_to_try"
said "Set renew_cert" && said "There is no such file" && said "Connection refused"
findings_are "high tls/old.crt has expired" "high tls/chain.crt expires on $(day link.pem)" \
  "medium tls/soon.crt expires on $(day tls/soon.crt)" "medium tls/der.crt expires on $(day tls/soon.crt)" \
  "medium Could not check "{tls/cut.crt,none.pem,127.0.0.1:$PORT,-help}
without openssl ends "blocked-needs-human nothing_left_to_try"
holds findings 'length == 9' || fail "a check that failed resolved findings"

# An endpoint and a file with an awkward name are renewed, but only once that is approved.
rm tls/*
awkward=$SCRATCH/tls/"it's \$(cd; touch sprung).crt"
./issue served.pem 3 && ./issue "$awkward" 15
./server >server.log 2>&1 &
STARTED+=($!)
within 10 "the server" bash -c ": >/dev/tcp/127.0.0.1/$PORT" 2>/dev/null
host_vars "certs = ['$SCRATCH/tls/*.crt', '127.0.0.1:$PORT'], renew_cert = '$SCRATCH/renew'"
ends "blocked-needs-human rejected" <<<$'reject\nreject'
said "127.0.0.1:$PORT expires on $(day served.pem)"
[ ! -e renewed ] || fail "it renewed without an approval"
ends "verified-complete goal_met" <<<$'approve\napprove'
same "$(cat renewed)" "127.0.0.1:$PORT"$'\n'"$awkward"
findings_are
ends "no-work-found nothing_to_do"

# A command that passes and renews nothing does not fix it.
./issue "$awkward" 2
host_vars "certs = ['$SCRATCH/tls/*.crt'], renew_cert = 'true'"
ends "blocked-needs-human nothing_left_to_try" <<<approve
holds findings 'map(.severity) == ["high"]' || fail "the finding is gone"

# What is typed wins over the var, and is measured. It never reaches the command, and its own words are not posted.
./issue typed.pem 2 && rm renewed tls/* && ./issue tls/good.crt 90
host_vars "certs = ['$SCRATCH/tls/*.crt'], renew_cert = '$SCRATCH/renew'"
ends "blocked-needs-human nothing_left_to_try" "certs=$SCRATCH/typed.pem" <<<approve
said "typed.pem expires on" && said "not what is typed" && did_not_say shop.test
"$LOOPBOT" run cert-expiry <<<approve >run.log 2>&1 || true
[ ! -e renewed ] || fail "a typed file was renewed"
refused "certs=$SCRATCH/*"

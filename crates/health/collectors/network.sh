# shellcheck shell=sh
# Web addresses, and the processes that listen on ports.

# ask_url URL: asks once, and again two seconds later if that fails. It prints a line for each try: the client, its
# exit status, and the HTTP status, which is 000 if there was no answer.
ask_url() {
  has curl || has wget || return 127
  for try in first second; do
    if has curl; then
      code=$(curl --silent --globoff --noproxy '*' --max-time 5 --output /dev/null --write-out '%{http_code}' "$1")
      echo "curl $? $code"
    else
      headers=$(bounded 5 env http_proxy= https_proxy= wget -S -O /dev/null "$1")
      status=$?
      code=$(echo "$headers" | awk '$1 ~ /^HTTP\// { code = $2 } END { print code ? code : "000" }')
      echo "wget $status $code"
    fi
    case $try/$code in */[23]?? | */40[13] | second/*) return 0 ;; esac
    sleep 2
  done
}

# Each port that is listened on, with the id, the start time, the cgroup and the name of a process that holds it.
listeners() {
  set +f
  set -- ls -l /proc/[0-9]*/fd
  set -f
  { cat /proc/net/tcp /proc/net/tcp6 /proc/net/udp /proc/net/udp6 2>/dev/null; as_root stream 20 "$@"; } | awk '
    function number(hex,    i, n) {
      for (i = 1; i <= length(hex); i++) n = n * 16 + index("0123456789ABCDEF", substr(hex, i, 1)) - 1
      return n
    }
    # These states are those of a TCP socket that listens, and of a UDP socket that is not connected.
    $1 ~ /^[0-9]+:$/ && ($4 == "0A" || $4 == "07") && split($2, address, ":") { port["socket:[" $10 "]"] = number(address[2]) }
    /^\/proc\/[0-9]+\/fd:$/ { split($0, path, "/"); pid = path[3] }
    ($NF in port) && !seen[port[$NF]]++ { print port[$NF], pid }' | while IFS=' ' read -r port pid; do
    name=$(peek 5 head -n 1 "/proc/$pid/comm") || continue
    started=$(sed 's/.*) //' "/proc/$pid/stat" 2>/dev/null | cut -d ' ' -f 20)
    printf '%s %s %s %s %s\n' "$port" "$pid" "${started:-0}" "$(cgroup_of "$pid")" "$name"
  done
}

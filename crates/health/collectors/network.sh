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
  if has ss; then
    as_root bounded 10 ss -ltunp | sed -n 's/^[a-z]* *[A-Z]* *[0-9]* *[0-9]* *[^ ]*:\([0-9][0-9]*\) .*(("\([^"]*\)",pid=\([0-9]*\),.*/\1 \3 \2/p'
  else
    as_root bounded 10 netstat -ltunp | sed -n 's/^[a-z6]* *[0-9]* *[0-9]* *[^ ]*:\([0-9][0-9]*\) .* \([0-9][0-9]*\)\/\([^ :]*\).*/\1 \2 \3/p'
  fi | sort -u | while IFS=' ' read -r port pid name; do
    started=$(sed 's/.*) //' "/proc/$pid/stat" 2>/dev/null | cut -d ' ' -f 20)
    printf '%s %s %s %s %s\n' "$port" "$pid" "${started:-0}" "$(cgroup_of "$pid")" "$name"
  done
}

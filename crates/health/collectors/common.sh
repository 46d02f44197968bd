# shellcheck shell=sh
# What every collector uses. The bot sends this file, then the collectors that it needs, then one `probe` line for each
# fact that it wants. Collectors only read: they install nothing and write no file, so they work on a full disk. They
# are POSIX sh, and must work with both GNU's and busybox's tools.

set -fu
LOGIN_PATH=$PATH
export LC_ALL=C TZ=UTC LOGIN_PATH
PATH=$PATH:/usr/local/sbin:/usr/sbin:/sbin
NL='
'
IFS=$NL

has() { command -v "$1" >/dev/null 2>&1; }

for tool in awk du find grep sed sort stat timeout; do
  has "$tool" || { echo "host-health needs the program $tool on the host" >&2; exit 2; }
done
ME=$(id -u)

# probe LABEL FUNCTION ARGUMENT...: prints the label, the function's output and its exit status.
# Each line of output is indented, so that nothing on the host can pass for a label or a status.
probe() {
  printf '$ %s\n' "$1"
  shift
  probe_output=$(exec 2>&1; "$@")
  probe_status=$?
  [ -z "$probe_output" ] || printf '%s\n' "$probe_output" | sed 's/^/ /'
  echo "= $probe_status"
}

# stream SECONDS COMMAND...: prints the command's output and errors, and then "exit:STATUS" if it ended in time.
# A process that is stuck on a dead mount can outlive SIGKILL, so only its reader is waited for.
stream() (
  seconds=$1
  shift
  (exec 2>&1; { timeout -s KILL "$seconds" "$@"; printf '\nexit:%s\n' "$?"; } &) | timeout "$((seconds + 1))" cat
)

# bounded SECONDS COMMAND...: runs the command, and returns its status, or 124 if time ran out.
bounded() (
  output=$(stream "$@")
  status=${output##*"$NL"}
  case $status in exit:137) status=124 ;; exit:[0-9]*) status=${status#exit:} ;; *) status=124 ;; esac
  output=${output%"$NL"exit:*}
  [ -z "$output" ] || printf '%s\n' "${output%"$NL"}"
  return "$status"
)

# may USER COMMAND...: succeeds if sudo would run this as USER with no password, and otherwise prints why not.
# Asking first keeps refusals out of the host's security log. `sudo -l COMMAND` also succeeds for a command that
# needs a password, so the list of rules is read too.
may() (
  has sudo || { echo "sudo is not installed"; return 1; }
  rules=$(bounded 5 sudo -n -l) || { echo "$rules"; return 1; }
  [ "$ME" = 0 ] || printf '%s\n' "$rules" | awk -v command="${2##*/}" '
    /!authenticate/ { found = 1 }
    sub(/.*NOPASSWD:/, "") {
      sub(/PASSWD:.*/, "")
      if ($0 ~ /(^|[ ,])ALL *(,|$)|\/\*?( |,|$)/ || index($0, "/" command)) found = 1
    }
    END { exit !found }' || return 1
  refusal=$(bounded 5 sudo -n -l -u "$@") || { echo "$refusal"; return 1; }
)

# can_be_root COMMAND...: whether this user is root, or may run the command as root.
can_be_root() { [ "$ME" = 0 ] || may root "$@" >/dev/null; }

# as_root bounded|stream SECONDS COMMAND...: runs the command as root if that is allowed, and otherwise as this user.
as_root() (
  runner=$1 seconds=$2
  shift 2
  [ "$ME" = 0 ] || ! can_be_root "$@" || set -- sudo -n "$@"
  "$runner" "$seconds" "$@"
)

# peek SECONDS COMMAND...: like `bounded`, but a command that fails is tried again as root, if that is allowed.
peek() (
  first_try=$(bounded "$@")
  first_status=$? seconds=$1
  shift
  if [ "$first_status" = 0 ] || [ "$first_status" = 124 ] || [ "$ME" = 0 ] || ! can_be_root "$@"; then
    [ -z "$first_try" ] || printf '%s\n' "$first_try"
    return "$first_status"
  fi
  bounded "$seconds" sudo -n "$@"
)

has_systemd() { [ -d /run/systemd/system ]; }

# The kernel gives the machine's own process namespace this fixed number.
in_container() {
  [ -e /run/systemd/container ] || [ -e /.dockerenv ] || [ -e /run/.containerenv ] ||
    { [ -L /proc/self/ns/pid ] && [ "$(readlink /proc/self/ns/pid)" != 'pid:[4026531836]' ]; }
}

# journal OPTION...: reads the system's journal. It returns 77 if this user may not, where journalctl prints nothing.
journal() {
  set -- journalctl --quiet --no-pager "$@"
  if bounded 10 journalctl --quiet --system --lines 1 --output short-unix | grep -q '^[0-9]'; then
    bounded 10 "$@"
  elif can_be_root "$@"; then
    as_root bounded 10 "$@"
  else
    return 77
  fi
}

# shellcheck shell=sh
# Services under systemd, OpenRC or init scripts, and what they have logged.

# units NAME...: which units are active, and the properties of the services, of idle timers, of the failed units and of
# those named.
# Asking about a unit costs systemd a few milliseconds, so its own helpers are left out while they are at rest.
units() {
  has_systemd || return 0
  all=$(bounded 10 systemctl list-units --all --full --plain --no-legend --no-pager \
    --type service,socket,timer,path,target,mount,automount,swap) || { echo "$all"; return 1; }
  echo "$all" | awk '$3 == "active" && $1 !~ /\.(mount|swap)$/ { names = names " " $1 } END { print "Active=" names "\n" }'
  # shellcheck disable=SC2046 # one name a line
  set -- "$@" $(echo "$all" | awk '$2 != "not-found" && ($3 == "failed" || ($3 == "inactive" && $1 ~ /\.timer$/) ||
    ($1 ~ /\.service$/ && $1 !~ /^user(-runtime-dir)?@/ &&
    !($4 ~ /^(dead|exited)$/ && $1 ~ /^(systemd-(fsck|pcr|tmpfiles|update|ask|sys)|initrd-|modprobe@|plymouth|dracut-)/))) { print $1 }')
  properties=Id,Names,LoadState,ActiveState,SubState,Result,UnitFileState,FragmentPath,Type,RemainAfterExit,PIDFile,User
  properties=$properties,MainPID,NRestarts,ExecMainCode,ExecMainStatus,ExecMainExitTimestampMonotonic,StopWhenUnneeded
  properties=$properties,InactiveExitTimestampMonotonic,ActiveEnterTimestampMonotonic,ActiveExitTimestampMonotonic
  properties=$properties,InactiveExitTimestamp,StateChangeTimestamp,ConditionResult,ConditionTimestampMonotonic
  properties=$properties,TriggeredBy,WantedBy,RequiredBy,PartOf,Conflicts,ConflictedBy,TasksCurrent,TasksMax
  properties=$properties,DropInPaths,EnvironmentFiles,WorkingDirectory,RemainAfterElapse
  shown=$(bounded 20 systemctl show --property "$properties" -- "$@") || { echo "$shown" | tail -n 3; return 1; }
  echo "$shown" | grep -vE '^[A-Za-z]+=(|0|no|n/a|\[not set\]|shutdown\.target)$'
}

unit_log() (
  log=$(journal --unit "$1" --lines 100 --output short-unix) || return
  printf '%s\n' "$log" | cut -c 1-1000
)

# start_options UNIT: the options of a unit's command that name its config. Other arguments can hold secrets.
start_options() {
  bounded 10 systemctl show --property ExecStart -- "$1" | grep -oE -e ' -[cfp] /[^ ;]+' | sort -u
  return 0
}

# test_config USER COMMAND...: runs a program's own test of its config. It returns 77 if that is not allowed.
test_config() {
  user=$1
  shift
  has "$1" || return 77
  cd / || return
  if [ "$(id -u "$user")" = "$ME" ]; then
    bounded 20 "$@"
  elif may "$user" "$@" >/dev/null; then
    bounded 20 sudo -n -u "$user" "$@"
  else
    return 77
  fi
}

# The services of OpenRC's default runlevel that are not running, one a line.
openrc_stopped() {
  { [ -d /run/openrc ] && ! has_systemd; } || return 0
  listing=$(bounded 20 rc-status --nocolor default)
  case $? in 124 | 126 | 127) echo "$listing"; return 1 ;; esac
  echo "$listing" | awk '/\[ *(crashed|stopped|failed|unsupervised) *\]/ { print $1 }'
}

# script_status SCRIPT: returns what `SCRIPT status` does. What it prints is dropped, as that can hold secrets.
script_status() {
  # shellcheck disable=SC2016 # for the inner shell
  bounded 10 sh -c '[ -f "$0" ] && [ -x "$0" ] || exit 127; exec "$0" status >/dev/null 2>&1' "$1" >/dev/null
}

# init_status NAME: the same for an init script. One that does not know `status` might do its work, so it is not run.
init_status() {
  ! has_systemd || return 0
  [ ! -r "/etc/init.d/$1" ] || grep -qE '^[^#]*\bstatus["'\'']? *([)|]|\(\))|openrc-run|init-d-script|rc\.common' "/etc/init.d/$1" ||
    return 78
  # OpenRC's `status` does not say that it has given up on a service, or whether an unsupervised one still runs.
  [ ! -L "/run/openrc/failed/$1" ] || echo "openrc=failed"
  ! child=$(cat "/run/openrc/options/$1/child_pid" 2>/dev/null) || [ -d "/proc/$child" ] || echo "process=gone"
  script_status "/etc/init.d/$1"
}

# script_owner SCRIPT: where a script really is, and its mode, owner and group.
script_owner() { real=$(readlink -f "$1") && echo "$real" && ls -ldn "$real"; }

# recent_failures UNIT: how often systemd has recorded a failure of the unit in the last half hour.
recent_failures() (
  events=$(journal --since -30min --output cat _PID=1 "UNIT=$1") || return
  printf '%s\n' "$events" | awk '/Failed with result|entered failed state/ { count++ } END { print count + 0 }'
)

# lacked_a_dependency UNIT: succeeds if, since the boot, systemd has given up a start because another unit failed.
lacked_a_dependency() { journal --boot --output cat _PID=1 "UNIT=$1" | grep -q '^Dependency failed'; }

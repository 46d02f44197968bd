#!/bin/sh
# Prints this host's findings as JSON. It writes nothing and never uses sudo. See docs/host-health.md.

# BEGIN COMMON. Each script is sent to the host alone, so both hold this block; a test keeps the copies equal.
set -fu
export LC_ALL=C
PATH=$PATH:/usr/local/sbin:/usr/sbin:/sbin
NL='
'
IFS=$NL
# Tests point this at a scratch tree, in place of the machine's /proc, /run, /etc and /var.
ROOT=${HOST_HEALTH_ROOT:-}

# visible() keeps ASCII and the letters of common scripts, and writes every other byte as \xNN.
# So its result is valid UTF-8, and hides nothing from the person who reads it.
AWK_TEXT='
BEGIN { for (i = 1; i < 256; i++) BYTE[sprintf("%c", i)] = i }
function letter(c) {
  return (c >= 192 && c <= 591) || (c >= 902 && c <= 1153) || (c >= 12353 && c <= 12438) ||
    (c >= 12449 && c <= 12540) || (c >= 19968 && c <= 40959) || (c >= 44032 && c <= 55203)
}
function visible(s,    out, i, a, b, c) {
  for (i = 1; i <= length(s); i++) {
    a = BYTE[substr(s, i, 1)]; b = BYTE[substr(s, i + 1, 1)] - 128; c = BYTE[substr(s, i + 2, 1)] - 128
    if (a >= 32 && a < 127) out = out substr(s, i, 1)
    else if (a >= 194 && a < 224 && b >= 0 && b < 64 && letter((a - 192) * 64 + b)) { out = out substr(s, i, 2); i++ }
    else if (a > 224 && a < 240 && b >= 0 && b < 64 && c >= 0 && c < 64 && letter((a - 224) * 4096 + b * 64 + c)) {
      out = out substr(s, i, 3); i += 2
    } else out = out sprintf("\\x%02x", a)
  }
  return out ""
}
function json(s,    out, i, c) {
  s = visible(s)
  for (i = 1; i <= length(s); i++) { c = substr(s, i, 1); out = out ((c == "\\" || c == "\"") ? "\\" : "") c }
  return "\"" out "\""
}
function size(kb) {
  if (kb < 1000) return sprintf("%.0f kB", kb)
  if (kb < 1024000) return sprintf(kb < 10240 ? "%.1f MB" : "%.0f MB", kb / 1024)
  return kb < 1048576000 ? sprintf("%.1f GB", kb / 1048576) : sprintf("%.1f TB", kb / 1073741824)
}'
visible() { TEXT=$1 awk "$AWK_TEXT"' BEGIN { print visible(ENVIRON["TEXT"]) }'; }
json() { TEXT=$1 awk "$AWK_TEXT"' BEGIN { print json(ENVIRON["TEXT"]) }'; }
size() { awk -v kb="$1" "$AWK_TEXT"' BEGIN { print size(kb + 0) }'; }
has() { command -v "$1" >/dev/null 2>&1; }
die() {
  printf 'host-health on %s: %s\n' "${LOOP_HOST:-this host}" "$(visible "$1")" >&2
  exit 2
}

whole_number() { # NAME VALUE MAX
  case $2 in '' | 0* | *[!0-9]* | ??????????*) ;; *) [ "$2" -gt "$3" ] || return 0 ;; esac
  die "$1 must be a whole number from 1 to $3, not '$2'"
}
for tool in awk df du find stat timeout; do has "$tool" || { echo "host-health needs $tool on the host" >&2; exit 2; }; done
[ "${MOUNTS+1}${SERVICES+1}${LOG_DIRS+1}" = 111 ] || die "MOUNTS, SERVICES and LOG_DIRS must be set, even if empty"
whole_number disk_percent "${DISK_PERCENT:=}" 100
whole_number memory_percent "${MEMORY_PERCENT:=}" 100
whole_number log_dir_mb "${LOG_DIR_MB:=}" 999999999
case ${LOAD_PER_CORE:=} in *[!0-9.]* | *.*.*) false ;; *[1-9]*) ;; *) false ;; esac ||
  die "load_per_core must be a number above 0, not '$LOAD_PER_CORE'"
for item in $MOUNTS; do
  case $item in auto | /*) ;; *) die "mounts takes 'auto' and absolute paths, not '$item'" ;; esac
done
for item in $LOG_DIRS; do
  case $item in /*[!/]*) ;; *) die "log_dirs takes absolute paths below /, not '$item'" ;; esac
done
for item in $SERVICES; do
  case $item in /*) ;; [!A-Za-z0-9_]* | *[!A-Za-z0-9_.@:+-]*) die "services takes names and absolute paths, not '$item'" ;; esac
done

# bounded SECONDS COMMAND...: sets $out and $status (124 if time ran out), and returns that status.
# A process stuck on a dead mount can outlive SIGKILL, so it is never waited for: only its reader is.
bounded() {
  out=$(
    exec 2>/dev/null
    seconds=$1
    shift
    { { timeout -s KILL "$seconds" "$@"; printf '\nexit:%s' "$?"; } & } | timeout "$((seconds + 1))" cat
  )
  status=${out##*"$NL"}
  case $status in exit:137) status=124 ;; exit:[0-9]*) status=${status#exit:} ;; *) status=124 ;; esac
  out=${out%"$NL"exit:*}
  out=${out%"$NL"}
  return "$status"
}

# usage PATH -k|-i: sets $total, $used, $free, $percent and $mounted_on, or fails and sets $trouble.
usage() {
  if ! bounded 5 df -P "$2" "$1"; then
    if [ "$status" = 124 ]; then
      trouble="df got no answer in 5 s, so the mount may be hung"
    elif [ -e "$1" ]; then
      trouble="df exited with $status"
    else
      trouble="it does not exist, or this user cannot reach it"
    fi
    return 1
  fi
  # shellcheck disable=SC2046 # one field a line
  set -- $(printf '%s\n' "$out" | awk '
    NR > 1 && match($0, / [0-9-]+ +[0-9-]+ +[0-9-]+ +([0-9]+%|-) +\//) {
      split(substr($0, RSTART, RLENGTH), f, " ")
      printf "%.0f\n%.0f\n%.0f\n%.0f\n%s\n", f[1] + 0, f[2] + 0, f[3] + 0, f[4] + 0, substr($0, RSTART + RLENGTH - 1)
    }')
  [ $# = 5 ] || { trouble="the output of df was not understood"; return 1; }
  total=$1 used=$2 free=$3 percent=$4 mounted_on=$5
}

# service_state SERVICE: sets $state (up, down or unknown), $manager and $evidence.
# What a status command prints is dropped, as it can hold a command line with secrets.
service_state() {
  state=unknown manager=script control=$1
  case $1 in /*) ;; *)
    manager=init control=$ROOT/etc/init.d/$1
    [ ! -d "$ROOT/run/systemd/system" ] || manager=systemd
    ;;
  esac
  if [ "$manager" = systemd ]; then
    if ! bounded 10 systemctl show -p LoadState -p ActiveState -p SubState -p Result "$1"; then
      evidence="systemctl failed or did not answer (status $status)"
      return
    fi
    loaded='' active='' sub='' result=''
    for line in $out; do
      case $line in
        LoadState=*) loaded=${line#*=} ;;
        ActiveState=*) active=${line#*=} ;;
        SubState=*) sub=${line#*=} ;;
        Result=*) result=${line#*=} ;;
      esac
    done
    evidence="systemd says ${active:-nothing} ($sub)"
    [ "${result:-success}" = success ] || evidence="$evidence, result $result"
    case $loaded/$active/$sub in
      */active/* | */reloading/* | */refreshing/*) state=up ;;
      not-found/*) evidence="systemd has no unit of that name" ;;
      */inactive/* | */failed/* | */activating/auto-restart*) state=down ;;
    esac
    return
  fi
  # shellcheck disable=SC2016 # for the inner shell
  bounded 10 sh -c '[ -f "$0" ] && [ -x "$0" ] || exit 127; exec "$0" status >/dev/null' "$control"
  evidence="$control status exited with $status"
  case $status in
    0) state=up ;;
    1 | 2 | 3) state=down ;;
    124) evidence="$control status did not end in 10 s" ;;
    126 | 127) evidence="$control is missing or cannot be run" ;;
  esac
}
# END COMMON

findings='' keys=$NL

finding() { # KEY SEVERITY TITLE DETAIL
  case $keys in *"$NL$1$NL"*) return ;; esac
  keys=$keys$1$NL
  case $1 in service:*) rank=2 ;; memory) rank=3 ;; load) rank=4 ;; *) rank=1 ;; esac
  findings="${findings:+$findings,}$NL{\"key\":$(json "$1"),\"severity\":\"$2\",\"rank\":$rank,"
  findings="$findings\"title\":$(json "$3"),\"detail\":$(json "$4")}"
}

# It takes the key of the check that failed, so that an open finding is not mistaken for resolved.
unchecked() { finding "$1" medium "Could not check $2" "Not known to be healthy: $3."; }

# One mount point a line, escaped for printf %b. Reads the table only, so a dead mount cannot hang it.
local_mounts() {
  awk '
    FILENAME ~ /filesystems$/ { if ($1 != "nodev") on_disk[$1] = 1; next }
    {
      for (i = 7; i < NF && $i != "-"; i++) continue
      type = $(i + 1); at = $5
      real = (type in on_disk) || type ~ /^(zfs|ubifs|jffs2)$/ || (at == "/" && type !~ /^(nfs|cifs|smb|ceph)/) ||
        (type == "tmpfs" && at ~ /^\/(run|tmp|var\/tmp|var\/log)$/)
      if (!(at in device)) order[++n] = at
      # A later mount hides an earlier one at the same place.
      device[at] = (real && $6 ~ /^rw/ && $(i + 3) !~ /^ro(,|$)/) ? $3 : ""
      bound[at] = ($4 != "/" && at != "/")
    }
    END {
      if (!n) exit 1
      # Each filesystem once, and under a bind mount only if it has no other name.
      for (pass = 0; pass < 2; pass++) for (i = 1; i <= n; i++) {
        at = order[i]
        if (device[at] == "" || bound[at] != pass || seen[device[at]]++) continue
        count = split(at, part, /\\/); at = part[1]
        for (j = 2; j <= count; j++) at = at "\\0" part[j]
        print at
      }
    }' "$ROOT/proc/filesystems" "$ROOT/proc/self/mountinfo" 2>/dev/null
}

check_mount() { # PATH listed|found
  usage "$1" -k || { unchecked "disk:$1" "disk $1" "$trouble"; return; }
  if [ "$2" = listed ] && [ "$mounted_on" != "$1" ] && [ "$mounted_on" != "$(readlink -f "$1")" ]; then
    unchecked "disk:$1" "disk $1" "nothing is mounted there; it is a folder on $mounted_on"
    return
  fi
  [ "$percent" -le "$DISK_PERCENT" ] ||
    finding "disk:$1" high "$1 is $percent% full" "$(size "$free") free of $(size "$total"). The limit is $DISK_PERCENT%."
  usage "$1" -i || { unchecked "inodes:$1" "inodes on $1" "$trouble"; return; }
  [ "$percent" -le "$DISK_PERCENT" ] ||
    finding "inodes:$1" high "$1 has used $percent% of its inodes" "$used of $total are in use, one for each file. The limit is $DISK_PERCENT%."
}

check_log_dir() {
  bounded 30 du -skx "$1/"
  kb=${out%%[!0-9]*}
  # A partial count that is over the limit is still proof.
  if [ "${kb:-0}" -gt $((LOG_DIR_MB * 1024)) ]; then
    severity=medium
    [ "$kb" -le $((LOG_DIR_MB * 2048)) ] || severity=high
    finding "logs:$1" "$severity" "$1 holds $(size "$kb") of logs" "The limit is $LOG_DIR_MB MB."
  elif [ "$status" = 124 ]; then
    unchecked "logs:$1" "log folder $1" "du did not end in 30 s"
  elif [ ! -d "$1" ]; then
    unchecked "logs:$1" "log folder $1" "there is no such folder, or this user cannot reach it"
  elif [ "$status" != 0 ] || [ -z "$kb" ]; then
    unchecked "logs:$1" "log folder $1" "this user cannot read all of it"
  fi
}

check_service() {
  service_state "$1"
  case $state in
    down) finding "service:$1" high "${1##*/} is not running" "$evidence." ;;
    unknown) unchecked "service:$1" "service ${1##*/}" "$evidence" ;;
  esac
}

check_memory() {
  [ "$MEMORY_PERCENT" -lt 100 ] || return 0
  # shellcheck disable=SC2046 # one field a line
  set -- $(awk '$1 == "MemTotal:" { all = $2 } $1 == "MemAvailable:" { left = $2; known = 1 }
    END { if (all > 0 && known) printf "%.0f\n%.0f\n%.0f\n", 100 * (all - left) / all, left, all }' "$ROOT/proc/meminfo" 2>/dev/null)
  [ $# = 3 ] || { unchecked memory memory "/proc/meminfo gave no MemAvailable"; return; }
  [ "$1" -gt "$MEMORY_PERCENT" ] || return 0
  severity=medium
  [ "$1" -lt 98 ] || severity=high
  finding memory "$severity" "Memory is $1% used" "$(size "$2") available of $(size "$3"). The limit is $MEMORY_PERCENT%."
}

check_load() {
  awk -v limit="$LOAD_PER_CORE" 'BEGIN { exit (limit + 0 >= 1000) }' || return 0
  # shellcheck disable=SC2046 # one field a line
  set -- $(awk -v limit="$LOAD_PER_CORE" '/^cpu[0-9]/ { cores++ } FILENAME ~ /loadavg$/ { load = $2 }
    END { if (cores && load ~ /^[0-9.]+$/) printf "%d\n%.1f\n%d\n", (load / cores > limit + 0), load, cores }' \
    "$ROOT/proc/stat" "$ROOT/proc/loadavg" 2>/dev/null)
  [ $# = 3 ] || { unchecked load load "/proc/loadavg or /proc/stat cannot be read"; return; }
  [ "$1" = 1 ] || return 0
  cores="$3 cores"
  [ "$3" != 1 ] || cores="1 core"
  finding load medium "Load is $2 on $cores" "That is the five-minute average. The limit is $LOAD_PER_CORE per core."
}

for item in $MOUNTS; do
  if [ "$item" != auto ]; then
    check_mount "$item" listed
  elif found=$(local_mounts) && [ -n "$found" ]; then
    for mount in $found; do check_mount "$(printf '%b' "$mount")" found; done
  else
    unchecked disk:auto disks "/proc/self/mountinfo shows no writable local filesystem"
  fi
done
for item in $LOG_DIRS; do check_log_dir "$item"; done
for item in $SERVICES; do check_service "$item"; done
check_memory
check_load
printf '{"findings":[%s]}\n' "$findings"

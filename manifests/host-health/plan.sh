#!/bin/sh
# Prints a plan for $FINDING as JSON, or says why there is none. It only looks. See docs/host-health.md.
#
# Each rule that applies makes an offer. choose() puts the offers in order, and every push-back moves on by one.

# Init scripts call programs in sbin. Where the login PATH lacks it, so will the PATH of an approved command.
# shellcheck disable=SC2016 # expanded when the plan runs
case :$PATH: in *:/usr/sbin:*) WITH_SBIN='' ;; *) WITH_SBIN='PATH=$PATH:/usr/sbin:/sbin ' ;; esac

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

[ -n "${FINDING:-}" ] || die "FINDING must be the key of a finding"
[ -n "${LOOP_HOST:-}" ] || die "LOOP_HOST must be the host's name"
case ${LOOP_PUSH_BACKS:=0} in 0?* | *[!0-9]*) die "LOOP_PUSH_BACKS must be a count, not '$LOOP_PUSH_BACKS'" ;; esac

TAB=$(printf '\t')
SEP=$(printf '\037')
MAX_FILES=6             # what can be reviewed on a phone
MAX_GZIP_KB=5242880     # what gzip gets through within a command's ten minutes
MIN_CLEANUP_KB=10240    # a smaller journal or package cache is not worth waking anyone for
ME=$(id -u)
offers='' obstacles='' need=0

no_plan() {
  [ "$LOOP_PUSH_BACKS" = 0 ] || set -- "Rules cannot read your notes. $1"
  printf '{"no_plan":%s}\n' "$(json "$1")"
  exit 0
}

# Remembers why something was not offered. The first few are told if there is no plan.
obstacle() {
  case $obstacles in *"$1"* | *"$SEP"*"$SEP"*"$SEP"*) ;; *) obstacles="$obstacles$SEP$1" ;; esac
}

showable() { [ "$(visible "$1")" = "$1" ]; }

quote() {
  case $1 in
    '' | *[!A-Za-z0-9_./:@%+,-]*) printf "'%s'\n" "$(printf '%s\n' "$1" | sed "s/'/'\\\\''/g")" ;;
    *) printf '%s\n' "$1" ;;
  esac
}

# fields LINE: splits "a b c d e f rest of line" into the variables that describe a file.
fields() {
  kb=${1%% *} && set -- "${1#* }"
  inode=${1%% *} && set -- "${1#* }"
  links=${1%% *} && set -- "${1#* }"
  owner=${1%% *} && set -- "${1#* }"
  changed=${1%% *} && set -- "${1#* }"
  length=${1%% *} file=${1#* }
}

## Rights

# may USER COMMAND...: whether sudo would run this with no password.
# `sudo -l COMMAND` also succeeds for a command that needs one, so the listing is read too.
may() {
  has sudo || return 1
  if [ -z "${sudo_rules+1}" ]; then
    sudo_rules=''
    ! bounded 5 sudo -n -l || sudo_rules=$out
  fi
  [ "$ME" = 0 ] || printf '%s\n' "$sudo_rules" | awk -v command="${2##*/}" '
    /!authenticate/ { found = 1 }
    sub(/.*NOPASSWD:/, "") {
      sub(/PASSWD:.*/, "")
      if ($0 ~ /(^|[ ,])ALL *(,|$)|\/\*?( |,|$)/ || index($0, "/" command)) found = 1
    }
    END { exit !found }' || return 1
  bounded 5 sudo -n -l -u "$@"
}

# peek SECONDS COMMAND...: bounded, for a command that only reads. If it fails, it is tried with sudo where allowed.
peek() {
  bounded "$@" && return
  [ "$status" != 124 ] && [ "$ME" != 0 ] || return 1
  peek_seconds=$1 peek_out=$out peek_status=$status
  shift
  may root "$@" || { out=$peek_out status=$peek_status; return 1; }
  bounded "$peek_seconds" sudo -n "$@"
}

# The group that a user has to itself, if there is one.
private_group() { [ "$(id -gn "$1" 2>/dev/null)" != "$(id -un "$1" 2>/dev/null)" ] || id -g "$1" 2>/dev/null; }

# guarded PATH USER [content]: whether only root, this user and USER can replace PATH (or change its content).
# Anyone else who can, could put a symlink there while the card waits, and aim the command at another file.
guarded() {
  guard_users=" 0 $ME $(id -u "$2" 2>/dev/null) " guard_groups=" 0 $(private_group "$(id -un)") $(private_group "$2") "
  guard_path=$1 guard_content=${3:+1}
  set --
  while [ -n "$guard_path" ]; do
    set -- "$guard_path" "$@"
    guard_path=${guard_path%/*}
  done
  peek 5 ls -ldn / "$@" || return 1
  printf '%s\n' "$out" | awk -v users="$guard_users" -v groups="$guard_groups" -v last="$(($# + 1))" -v content="$guard_content" '
    NR == 1 { users = users $3 " " } # in a user namespace, root has another number
    NR == last && !sticky && !content { next } # only in a sticky folder does it matter who owns the file
    !index(users, " " $3 " ") || /^l/ { bad = 1 }
    { sticky = /^d........[tT]/ }
    sticky || (NR == last && !content) { next }
    /^........w/ || (/^.....w/ && (!index(groups, " " $4 " ") || $1 ~ /\+$/)) { bad = 1 }
    END { exit (bad || NR != last) }'
}

# run_as USER COMMAND...: sets $as to the words that run the command as USER, or fails and notes the missing right.
run_as() {
  as=''
  if [ "$ME" = 0 ]; then
    [ "$1" != root ] || return 0
    ! has runuser || { as="$(program runuser) -u $(quote "$1") -- "; return 0; }
  fi
  if may "$@"; then
    as='sudo -n '
    [ "$1" = root ] || as="sudo -n -u $(quote "$1") "
    return 0
  fi
  obstacle "$(id -un) lacks the right to run $(IFS=' ' && shift && printf %s "$*") as $1 with sudo and no password."
  return 1
}

# act_on PATH OWNER_ID COMMAND...: run_as, for whoever can safely run a command that writes to or beside PATH.
act_on() {
  act_path=$1 act_owner=$2
  shift 2
  if guarded "$act_path" root; then
    as=''
    if [ "$1" = truncate ]; then
      [ ! -w "$act_path" ] || return 0
    elif [ "$act_owner" = "$ME" ] && [ -w "${act_path%/*}/" ]; then
      return 0
    fi
    run_as root "$@"
    return
  fi
  # As the file's owner, a swapped path gains nothing that the owner did not have.
  if [ "$act_owner" != 0 ] && [ "$act_owner" != "$ME" ] && act_user=$(user_name "$act_owner") &&
    guarded "$act_path" "$act_user"; then
    if [ "$1" = truncate ] || owner_writes "${act_path%/*}/" "$act_user"; then
      run_as "$act_user" "$@"
      return
    fi
  fi
  obstacle "$act_path is left alone: its folders cannot be checked, or another user could swap it for a symlink."
  return 1
}

owner_writes() { # FOLDER USER
  peek 5 ls -ldn "$1" && printf '%s\n' "$out" | awk -v uid="$(id -u "$2")" -v gid="$(id -g "$2")" '
    { exit !((/^..w/ && $3 == uid) || (/^.....w/ && $4 == gid) || /^........w/) }'
}

user_name() {
  { getent passwd "$1" || cat /etc/passwd; } 2>/dev/null |
    awk -F: -v uid="$1" '$3 == uid && !found++ { print $1 } END { exit !found }'
}

# A program's name, or its path if it is in an sbin folder, which the approved command's PATH may lack.
program() {
  case $(command -v "$1") in */sbin/*) quote "$(command -v "$1")" ;; *) echo "$1" ;; esac
}

## Offers

# offer RULE RISK FREED_KB TITLE EVIDENCE LOSS PRECHECK COMMANDS ROLLBACK, with $SEP before each command.
offer() {
  offers="$offers$1$TAB$2$TAB$3$TAB$(visible "$4")$TAB$(visible "$5")$TAB$(visible "$6")$TAB$7$TAB$8$TAB$9$NL"
}

# choose SUMMARY: prints the offer that is next. Those that clear the finding come first, the least harmful leading.
# The others follow, largest first. Their verify is $verify_part: only that they freed much of what they promised.
choose() {
  [ -n "$offers" ] || no_plan "$1$(printf %s "$obstacles" | tr "$SEP" ' ')"
  printf %s "$offers" | LOOP_HOST=$LOOP_HOST FINDING=$FINDING VERIFY=$verify VERIFY_PART=${verify_part:-} \
    awk -F "$TAB" -v sep="$SEP" -v need="$need" -v base="${verify_base:-0}" -v sign="${verify_sign:-1}" \
    -v skip="$LOOP_PUSH_BACKS" "$AWK_TEXT"'
    function list(s,    part, count, i, out) {
      count = split(s, part, sep)
      for (i = 2; i <= count; i++) out = out (i > 2 ? "," : "") json(part[i])
      return "[" out "]"
    }
    function combine(left_out,    i, k, parts) {
      k = ++n
      for (i = 1; i <= singles && freed[k] < need; i++) {
        if (rule[i] == left_out || rule[i] == "old-logs") continue
        if (risk[k] != "medium") risk[k] = risk[i]
        rule[k] = rule[k] (parts ? "+" : "") rule[i]
        title[k] = title[k] (parts ? ", " tolower(substr(title[i], 1, 1)) substr(title[i], 2) : title[i])
        loss[k] = loss[k] (parts ? "; " : "") loss[i]
        precheck[k] = precheck[k] (parts ? " && " : "") precheck[i]
        commands[k] = commands[k] commands[i]; freed[k] += freed[i]; parts++
      }
      evidence[k] = "No one step frees enough"
    }
    function queue(i) { if (commands[i] != "" && !queued[commands[i]]++) order[++count] = i }
    {
      n++; rule[n] = $1; risk[n] = $2; freed[n] = $3 + 0; title[n] = $4; evidence[n] = $5; loss[n] = $6
      precheck[n] = $7; commands[n] = $8; rollback[n] = $9
      if (freed[n] >= need + 0) enough = 1
    }
    END {
      singles = n; need += 0; skip += 0
      if (!enough) { combine("disk-log"); combine("compress-log") }
      for (i = 1; i <= n; i++) if (freed[i] >= need) queue(i)
      for (round = 1; round <= n; round++) {
        best = 0
        for (i = 1; i <= n; i++) if (!(i in done) && (!best || freed[i] > freed[best])) best = i
        done[best] = 1; queue(best)
      }
      if (skip >= count) {
        print "{\"no_plan\":" json("Rules cannot read your notes, and have no other fix to offer for " ENVIRON["FINDING"] ".") "}"
        exit
      }
      i = order[skip + 1]; why = evidence[i] "."; verify = ENVIRON["VERIFY"]
      if (freed[i] < need) {
        why = why " Frees about " size(freed[i]) ", not enough (" size(need) " is needed); " loss[i] "."
        verify = ENVIRON["VERIFY_PART"] sprintf(" %.0f", base + sign * freed[i] / 2)
      } else if (need) why = why " Frees about " size(freed[i]) "; " loss[i] "."
      else why = why " " loss[i] "."
      if (skip) why = why " Rules cannot read your notes, so this is just the next option (" (skip + 1) " of " count ")."
      printf "{\"title\":%s,\"host\":%s,\"risk\":%s,\"why\":%s,\"finding\":%s,\"rule\":%s,\n", json(title[i]),
        json(ENVIRON["LOOP_HOST"]), json(risk[i]), json(why), json(ENVIRON["FINDING"]), json(rule[i])
      printf " \"precheck\":%s,\"commands\":%s,\"verify\":%s,\"rollback\":%s}\n", json(precheck[i]),
        list(commands[i]), json(verify), list(rollback[i])
    }'
}

## Looking at a full disk or log folder

STAT='%b %B %d:%i %h %u %Y %s'

# Turns $STAT lines into the lines that fields() reads, largest first.
by_size() {
  awk '$7 ~ /^[0-9]+$/ { kb = $1 * $2 / 1024; sub(/^[^ ]+ [^ ]+ /, ""); printf "%.0f %s\n", kb, $0 }' |
    sort -rn | awk '!seen[$2]++'
}

# Sets $files to the large files under the given folders. A name with a newline could forge a line, so it is not printed.
find_files() {
  files='' caveat=''
  large=+$((want / 50 > 16 ? want / 50 : 16))k
  for folder; do
    # No parentheses: inside them, busybox never runs `-exec ... +`.
    peek 30 find "$folder" -xdev -type f -size "$large" ! -path "*$NL*" -exec stat -c "$STAT %n" {} + \
      -o -type f -size "$large" -exec stat -c "$STAT a file with a newline in its name" {} +
    case $status in
      0) ;;
      124) caveat=" The search was cut short after 30 s." ;;
      *) caveat=" Some folders could not be read; that takes the right to run find with sudo." ;;
    esac
    files=$files$out$NL
  done
  files=$(printf %s "$files" | by_size | head -n 200)
}

# Sets $open_files to the large files that processes hold open, each named as /proc/PID/fd/N.
find_open_files() { # sudo|plain
  set +f
  set -- "$1" "$ROOT"/proc/[0-9]*/fd
  set -f
  open_how=$1
  shift
  set -- find "$@" -type l -exec stat -L -c "%f $STAT %n" {} +
  bounded 10 "$@"
  open_files=$out
  if [ "$open_how" = sudo ] && [ "$ME" != 0 ] && may root "$@"; then
    bounded 10 sudo -n "$@"
    open_files=$open_files$NL$out
  fi
  open_files=$(printf '%s\n' "$open_files" | awk '/^8/ && $2 * $3 > 16384 { sub(/^[^ ]+ /, ""); print }' | by_size)
}

holder() { # INODE: the name of a process that holds it open
  set -- "$(printf '%s\n' "$open_files" | awk -v inode="$1" '$2 == inode { sub(/\/fd\/[0-9]+$/, ""); sub(/^[^\/]*/, ""); print }')"
  [ -z "$1" ] || head -n 1 "$1/comm" 2>/dev/null || echo "a process"
}

in_log_folder() {
  for folder in $log_folders; do
    case $1 in "$folder"/*) return 0 ;; esac
  done
  case ${1#"$ROOT"} in */log/* | */logs/*) return 0 ;; esac
  return 1
}

# Sets $kind to live, rotated or archive if the path is named like a plain log, and fails if not.
log_kind() {
  placed=0
  ! in_log_folder "$1" || placed=1
  kind=$(FILE=${1#"$ROOT"} awk -v placed="$placed" 'BEGIN {
    path = tolower(ENVIRON["FILE"]); name = path; sub(/.*\//, "", name); kind = "live"
    packed = sub(/\.(gz|xz|bz2|zst)$/, "", name)
    if (sub(/[.-]([0-9][0-9]?[0-9]?|20[0-9][0-9]-?[01][0-9]-?[0-3][0-9][0-9_-]*|old)$/, "", name)) kind = "rotated"
    if (packed) kind = "archive"
    # Databases and queues call their data "logs", and audit trails are not ours to drop.
    if (path ~ /\/(journal|audit|pg_wal|pg_xlog|pg_xact|wal|binlogs?|commitlog|redo|#innodb_redo|oradata|kafka-logs|\.git)\//) exit
    if (name ~ /^([0-9]+|s[0-9]+|tc|ddl_recovery|edb[0-9a-f]*)\.log$/) exit
    if (name ~ /(^|[^a-z])(wal|redo|undo|bin|binlog|relay|commitlog|aria_log|txn|translog|oplog|audit)([^a-z]|$)/) exit
    if (name ~ /\.log$|^(nohup|catalina)\.out$/ && (placed || !packed)) print kind
    else if (placed && name ~ /[_-]log$|\.(out|err)$|^(syslog|messages|secure|maillog|mainlog|cron|debug|mail\.(info|warn))$/) print kind
  }')
  [ -n "$kind" ]
}

# Prints both ends of a file. Fails if they cannot be read.
sample() {
  if [ -r "$1" ]; then
    timeout 5 head -c 131072 "$1" && timeout 5 tail -c 131072 "$1"
  else
    timeout 5 sudo -n head -c 131072 "$1" && timeout 5 sudo -n tail -c 131072 "$1"
  fi 2>/dev/null
}

# Whether a file reads as text. NULs alone pass in a log folder: truncating an open log leaves a run of them.
reads_as_text() {
  [ -r "$1" ] || { run_as root head -c 131072 "$1" && run_as root tail -c 131072 "$1"; } || return 1
  sampled=$(sample "$1" | wc -c)
  [ "$sampled" -gt 0 ] || { obstacle "$1 could not be read."; return 1; }
  control_bytes='\001-\006\016-\032\034-\037'
  [ "$placed" = 1 ] || control_bytes='\000'$control_bytes
  [ "$(sample "$1" | tr -cd "$control_bytes" | wc -c)" -le $((sampled / 1000)) ] ||
    { obstacle "$1 is named like a log, but holds binary data."; return 1; }
}

# Sets $logs to those of $files that are plain logs, each line led by its kind.
find_logs() {
  logs='' examined=0 now=$(date +%s)
  for entry in $files; do
    fields "$entry"
    case $file in /*) ;; *) continue ;; esac
    [ $((kb * 50)) -ge "$want" ] || continue
    log_kind "$file" || continue
    [ $((examined += 1)) -le 24 ] || break
    showable "$file" || { obstacle "$file has a name that cannot be shown safely in a command."; continue; }
    [ "$links" = 1 ] || { obstacle "$file has other hard links."; continue; }
    [ "$kind" = archive ] || reads_as_text "$file" || continue
    # Removing a file that is still being written frees nothing, and loses all that follows.
    if [ "$kind" != live ] && { [ -n "$(holder "$inode")" ] || [ $((now - changed)) -lt 600 ]; }; then
      [ "$kind" = rotated ] || continue
      kind=live
    fi
    logs="$logs$kind $entry$NL"
  done
}

## Rules for a full disk or log folder

start_picking() { picked='' count=0 freed=0 held=0 commands='' rollback='' risk=low finder=''; }

# Adds the current file to the plan. Fails once the plan is full.
pick() { # FREED_KB
  [ "$count" != 0 ] || first=${file##*/} first_inode=$inode smallest=$length
  picked="$picked $(quote "$file")" count=$((count + 1)) freed=$((freed + $1)) held=$((held + kb))
  [ "$length" -ge "$smallest" ] || smallest=$length
  [ -e "$file" ] || finder='sudo -n '
  in_log_folder "$file" || risk=medium
  [ "$freed" -lt "$want" ] && [ "$count" -lt "$MAX_FILES" ]
}

# The precheck fails if a file has since been rotated, emptied or replaced by a link.
offer_picked() { # RULE VERB LOSS
  [ "$count" != 0 ] && [ $((freed * 10)) -ge "$need" ] || return 0
  still_large="${finder}find$picked -type f -size +$((smallest / 2048))k"
  writer=$(holder "$first_inode")
  if [ "$count" = 1 ]; then
    offer "$1" "$risk" "$freed" "$2 $first" "$first holds $(size "$held")${writer:+ and is open in $writer}" \
      "$3" "$still_large | grep -q ." "$commands" "$rollback"
  else
    offer "$1" "$risk" "$freed" "$2 $first and $((count - 1)) more" \
      "$count logs hold $(size "$held")${writer:+, and $first is open in $writer}" \
      "$3" "test \$($still_large | wc -l) -eq $count" "$commands" "$rollback"
  fi
}

rule_compress_log() {
  has gzip || return 0
  start_picking
  room=$free work=0 copied=0 undo=1
  for entry in $logs; do
    kind=${entry%% *}
    fields "${entry#* }"
    { [ "$kind" != archive ] && [ $((work + length / 1024)) -le "$MAX_GZIP_KB" ]; } || continue
    # Half as much again as the sample suggests, since the middle may pack worse than the ends.
    packed=$(($(sample "$file" | gzip -1 | wc -c) * (length / 1024) * 3 / 2 / ($(sample "$file" | wc -c) + 1) + 4))
    { [ $((packed * 4)) -le $((kb * 3)) ] && [ $((packed * 2)) -le "$room" ]; } || continue
    set -- gzip
    [ "$kind" = rotated ] || set -- gzip -k
    suffix=.gz
    if [ -e "$file.gz" ] || [ -L "$file.gz" ] || { [ ! -e "$file" ] && peek 5 ls -d "$file.gz"; }; then
      suffix=-$(date +%Y%m%d-%H%M%S).gz
      set -- "$@" -S "$suffix"
    fi
    # Old and busybox versions lack -k or -S.
    echo | "$@" -c >/dev/null 2>&1 || continue
    act_on "$file" "$owner" "$@" "$file" || continue
    steps="$SEP$as$(IFS=' ' && printf %s "$*") $(quote "$file")"
    if [ "$kind" = live ]; then
      act_on "$file" "$owner" truncate -c -s 0 "$file" || continue
      steps="$steps$SEP${as}truncate -c -s 0 $(quote "$file")" copied=1 undo=0
    elif [ "$suffix" = .gz ] && act_on "$file" "$owner" gzip -d "$file.gz"; then
      rollback="$rollback$SEP${as}gzip -d $(quote "$file.gz")"
    else
      undo=0
    fi
    commands=$commands$steps room=$((room - packed)) work=$((work + length / 1024))
    pick $((kb - packed)) || break
  done
  [ "$undo" = 1 ] || rollback=''
  if [ "$copied" = 1 ]; then
    offer_picked compress-log Compress "the text is kept in a .gz beside it, except lines written between the copy and the truncate"
  else
    offer_picked compress-log Compress "all the text is kept as .gz"
  fi
}

drop_logs() { # RULE old|all
  start_picking
  emptied=0 removed=0
  for entry in $logs; do
    kind=${entry%% *}
    fields "${entry#* }"
    if [ "$kind" != live ]; then
      act_on "$file" "$owner" rm -f "$file" || continue
      commands="$commands$SEP${as}rm -f $(quote "$file")" removed=1
    elif [ "$2" = all ]; then
      act_on "$file" "$owner" truncate -c -s 0 "$file" || continue
      commands="$commands$SEP${as}truncate -c -s 0 $(quote "$file")" emptied=1
    else
      continue
    fi
    pick "$kb" || break
  done
  case $emptied$removed in 10) verb=Truncate ;; 01) verb=Delete ;; *) verb="Truncate or delete" ;; esac
  which="these logs"
  [ "$count" != 1 ] || which="this log"
  offer_picked "$1" "$verb" "everything in $which is lost for good"
}

# A log that was deleted while open keeps its space, and can be reached only through /proc.
rule_deleted_log() {
  device=$(stat -c %d "$top")
  for entry in $open_files; do
    fields "$entry"
    { [ "$links" = 0 ] && [ "${inode%:*}" = "$device" ] && [ $((kb * 10)) -ge "$need" ]; } || continue
    peek 5 readlink "$file" || continue
    link=$out was=${out% (deleted)} writer=$(holder "$inode")
    case $was in "${top%/}"/*) ;; *) continue ;; esac
    obstacle "$was was deleted, but $writer still holds its $(size "$kb") open."
    { showable "$link" && log_kind "$was" && [ "$kind" != archive ] && reads_as_text "$file"; } || continue
    # The process decides where its descriptor points, so act as its user.
    file=/proc/${file#"$ROOT"/proc/}
    act_on "$file" "$(stat -c %u "${file%/*}")" truncate -c -s 0 "$file" || continue
    command="${as}truncate -c -s 0 $file" as=''
    readlink "$file" >/dev/null 2>&1 || run_as root readlink "$file" || continue
    offer deleted-log medium "$kb" "Truncate the deleted ${was##*/}" \
      "${was##*/} was deleted, but $writer still holds its $(size "$kb") open" \
      "the deleted log is lost for good, and grows again until $writer reopens it" \
      "test \"\$(${as}readlink $file)\" = $(quote "$link")" "$SEP$command" ''
    return
  done
}

on_this_disk() { (usage "$1" -k && [ "$mounted_on" = "$disk" ]); }
worth_cleaning() { [ "$1" -ge "$MIN_CLEANUP_KB" ] && [ $(($1 * 10)) -ge "$need" ]; }

rule_package_cache() {
  for cache in apt-get:apt/archives dnf:dnf dnf:libdnf5 yum:yum zypper:zypp/packages; do
    folder=$ROOT/var/cache/${cache#*:}
    { has "${cache%:*}" && on_this_disk "$folder"; } || continue
    bounded 20 du -skx "$folder/"
    kb=${out%%[!0-9]*}
    worth_cleaning "${kb:-0}" || continue
    case $cache in dnf:* | yum:*) set -- "${cache%:*}" clean all ;; *) set -- "${cache%:*}" clean ;; esac
    run_as root "$@" || continue
    # Cleaning under a running upgrade would take its packages away.
    offer package-cache low "$kb" "Clear the package cache" "The package cache holds $(size "$kb")" \
      "cached packages must be downloaded again if needed" \
      "! grep -qsxE 'apt|apt-get|dpkg|dnf5?|yum|zypper|rpm' $(quote "$ROOT/proc")/[0-9]*/comm" \
      "$SEP$as$(IFS=' ' && printf %s "$*")" ''
    return
  done
}

rule_journal() {
  has journalctl || return 0
  for folder in "$ROOT/var/log/journal" "$ROOT/run/log/journal"; do
    on_this_disk "$folder" || continue
    # A vacuum removes archived files only.
    peek 20 find "$folder/" -xdev -type f -name '*@*.journal*' -exec stat -c '%b %B' {} +
    kb=$(printf '%s\n' "$out" | awk '{ kb += $1 * $2 / 1024 } END { printf "%.0f", kb }')
    worth_cleaning "$kb" || continue
    keep=$(((kb - want) / 1024))
    [ "$keep" -ge 1 ] || keep=1 # 0 would mean no limit
    run_as root journalctl -D "$folder" "--vacuum-size=${keep}M" || continue
    offer journal medium $((kb - keep * 1024)) "Vacuum the journal" "Archived journal files hold $(size "$kb")" \
      "the oldest journal entries of all services are lost for good" "test -d $(quote "$folder")" \
      "$SEP${as}journalctl -D $(quote "$folder") --vacuum-size=${keep}M" ''
    return
  done
}

largest_files() {
  printf '%s\n' "$files" | awk "$AWK_TEXT"' NF && NR <= 3 {
    kb = $1; for (i = 0; i < 6; i++) sub(/^[^ ]+ /, "")
    printf "%s%s (%s)", (NR == 1 ? " Largest files: " : ", "), $0, size(kb + 0); found = 1
  } END { if (found) printf "." }'
}

# Sets $top to the finding's folder with symlinks resolved, and $log_folders likewise.
locate() {
  usage "$target" -k || no_plan "Could not check $target: $trouble."
  top=$(readlink -f "$target") disk=$mounted_on log_folders=''
  { showable "$target" && showable "$top"; } || no_plan "$target has a name that cannot be shown safely in a command."
  for folder in $LOG_DIRS "$ROOT/var/log"; do
    ! bounded 5 readlink -f "$folder" || log_folders=$log_folders$out$NL
  done
}

plan_disk() {
  [ "$target" != auto ] || no_plan "Could not list this host's filesystems. Name them in mounts."
  locate
  [ "$disk" = "$top" ] || no_plan "Nothing is mounted at $target; it is a folder on $disk."
  [ "$percent" -gt "$DISK_PERCENT" ] || no_plan "$target is now $percent% full, within the limit."
  capacity=$((used + free))
  # With nothing free, root may have eaten into the reserve, which users do not get back.
  [ "$free" -gt 0 ] || [ "$capacity" -le $((total * 95 / 100)) ] || capacity=$((total * 95 / 100))
  need=$((used - capacity * DISK_PERCENT / 100))
  [ "$need" -gt 0 ] || need=1
  want=$((need + capacity / 50)) # a margin, or the finding is back within minutes
  verify="test \$(df -P $(quote "$target") | awk 'NR==2 {print \$5+0}') -le $DISK_PERCENT"
  verify_part="test \$(df -Pk $(quote "$target") | awk 'NR==2 {print \$3}') -le" verify_base=$used verify_sign=-1

  # Log folders go first, in case the search of a large disk is cut short.
  set --
  for log_folder in $log_folders; do
    [ "$log_folder" = "$top" ] || ! on_this_disk "$log_folder" || set -- "$@" "$log_folder"
  done
  find_files "$@" "$top"
  find_open_files sudo
  find_logs
  rule_package_cache
  rule_compress_log
  drop_logs old-logs old
  rule_deleted_log
  drop_logs disk-log all
  rule_journal
  choose "No rule can safely free the $(size "$need") needed on $target.$(largest_files)$caveat"
}

plan_log_dir() {
  listed "$LOG_DIRS" || no_plan "$target is not in this host's log_dirs."
  locate
  bounded 30 du -skx "$top"
  kb=${out%%[!0-9]*}
  limit=$((LOG_DIR_MB * 1024))
  if [ "${kb:-0}" -le "$limit" ]; then
    [ "$status" = 0 ] || no_plan "Could not measure $target: $(id -un) cannot read all of it, or du took over 30 s."
    no_plan "$target now holds $(size "$kb"), within the limit."
  fi
  need=$((kb - limit)) want=$((kb - limit * 9 / 10))
  verify_part="test \$(du -skx $(quote "$top") | cut -f1) -le" verify_base=$kb verify_sign=-1
  verify="$verify_part $limit"

  find_files "$top"
  # sudo is not asked about a user's own files: a refusal is logged, and often mailed to root.
  if printf '%s\n' "$files" | awk -v me="$ME" 'NF && $4 != me { other = 1 } END { exit !other }'; then
    find_open_files sudo
  else
    find_open_files plain
  fi
  find_logs
  rule_compress_log
  drop_logs old-logs old
  drop_logs disk-log all
  choose "No rule can safely free the $(size "$need") needed in $target.$(largest_files)$caveat"
}

plan_inodes() {
  usage "$target" -i || no_plan "Could not check $target: $trouble."
  # shellcheck disable=SC2016 # for the inner shell
  bounded 35 sh -c 'timeout 30 find "$0" -xdev -mindepth 1 | awk "$1" | sort -rn | head -n 3' "$target" '
    { sub(/\/[^\/]*$/, ""); count[$0]++ } END { for (folder in count) print count[folder], folder "/" }'
  no_plan "No rule frees inodes, as only a person can tell which files may go. Folders with the most entries: $(
    printf '%s\n' "$out" | awk 'NF { count = $1; sub(/^[^ ]+ /, ""); printf "%s%s (%s)", (n++ ? ", " : ""), $0, count }
      END { if (!n) printf "none" }'
  )."
}

## Services

listed() {
  case $NL$1$NL in *"$NL$target$NL"*) return 0 ;; esac
  return 1
}

plan_service() {
  listed "$SERVICES" || no_plan "$target is not in this host's services."
  showable "$target" || no_plan "$target has a name that cannot be shown safely in a command."
  service_state "$target"
  name=${target##*/} commands='' rollback=''
  case $state in
    up) no_plan "$name is running now." ;;
    unknown) no_plan "Could not check $name, so it is not started blindly: $evidence." ;;
  esac
  case $manager in
    systemd)
      [ "$loaded" != masked ] || no_plan "$name is masked: someone has turned it off on purpose."
      [ "$active" != activating ] || no_plan "$name keeps exiting, and systemd is already restarting it. See journalctl -u $name."
      running="systemctl is-active --quiet $name"
      ! run_as root systemctl stop "$name" || rollback="$SEP${as}systemctl stop $name"
      obstacles=''
      if [ "$result" = start-limit-hit ] && run_as root systemctl reset-failed "$name"; then
        commands="$SEP${as}systemctl reset-failed $name"
      fi
      run_as root systemctl start "$name" && start="systemctl start $name"
      ;;
    init)
      # `service` starts the daemon with a clean environment.
      if has service; then
        set -- "$(command -v service)" "$name" && start="$(program service) $name"
      else
        set -- "$control" && start=$(quote "$control")
      fi
      running="$WITH_SBIN$(quote "$control") status"
      ! run_as root "$@" stop || rollback="$SEP${as:-$WITH_SBIN}$start stop"
      obstacles=''
      run_as root "$@" start && start="$start start" as=${as:-$WITH_SBIN}
      ;;
    script)
      running="$(quote "$control") status" start="$(quote "$control") start" as=''
      owner=$(stat -L -c %u "$control")
      # Someone else's script starts as its owner, and only if no third user can replace it.
      if [ "$owner" != "$ME" ]; then
        user=$(user_name "$owner") || no_plan "$control belongs to user $owner, who has no account here."
        running=$WITH_SBIN$running control=$(readlink -f "$control")
        start="$(quote "$control") start"
        { showable "$control" && guarded "$control" "$user" content; } ||
          no_plan "$control is not run as $user, because another user could replace it."
        run_as "$user" "$control" start
      fi
      ;;
  esac && offer service-start medium 0 "Start $name" "$name is down: $evidence" \
    "Rules cannot tell whether it was stopped on purpose" "! $running" "$commands$SEP$as$start" "$rollback"
  verify="sleep 2 && $running" # a daemon that dies at once must not pass
  choose "$name is down, and cannot be started."
}

## Memory and load. Only names are shown: command lines can hold secrets.

each_process() { # FILE
  set +f
  printf '%s\n' "$ROOT"/proc/[0-9]*/"$1" | tr '\n' '\000' | xargs -0 cat 2>/dev/null
  set -f
}

top_five() { # reads "AMOUNT TEXT" lines
  sort -rn | awk 'NR <= 5 { sub(/^[^ ]+ /, ""); printf "%s%s", (NR > 1 ? ", " : ""), $0 } END { if (!NR) printf "none seen" }'
}

plan_memory() {
  no_plan "Rules never kill a process. Most memory: $(
    each_process status | awk "$AWK_TEXT"'
      /^Name:/ { name = substr($0, 7) }
      /^VmRSS:/ { kb[name] += $2; count[name]++ }
      END { for (name in kb) printf "%.0f %s %s%s\n", kb[name], name, size(kb[name]), (count[name] > 1 ? " in " count[name] " processes" : "") }
    ' | top_five
  )."
}

# Two readings a second apart show who is busy now. Waiting for a disk counts as load too.
plan_load() {
  no_plan "Rules never kill a process. Busiest: $(
    { each_process stat; sleep 1; each_process stat; } | awk '
      match($0, /\(.*\)/) {
        name = substr($0, RSTART + 1, RLENGTH - 2); split(substr($0, RSTART + RLENGTH), f, " ")
        if ($1 in before) { ticks[name] += f[12] + f[13] - before[$1]; if (f[1] == "D") waiting[name]++ }
        before[$1] = f[12] + f[13]
      }
      END {
        for (name in ticks) if (ticks[name] > 0 || (name in waiting))
          printf "%d %s %d%% CPU%s\n", ticks[name] + 100 * waiting[name], name, ticks[name],
            (waiting[name] ? " (" waiting[name] " waiting for I/O)" : "")
      }' | top_five
  )."
}

target=${FINDING#*:}
case $FINDING in
  disk:/* | disk:auto) plan_disk ;;
  inodes:/*) plan_inodes ;;
  logs:/*) plan_log_dir ;;
  service:?*) plan_service ;;
  memory) plan_memory ;;
  load) plan_load ;;
  *) no_plan "No rule covers $FINDING." ;;
esac

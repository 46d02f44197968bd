#!/bin/bash
# Tests host-health's two scripts, and runs the commands they plan, on scratch folders.
#   rules.sh [PATTERN]    only the tests whose name matches
# Every test runs twice: under dash with this machine's tools, and under busybox with only its own.
# TOOLS_PATH (default /usr/bin:/bin) is where the first finds its tools, to try another awk.
# Needs dash, busybox and jq. Tests that need a second user are skipped, and named, unless run as root.
# shellcheck disable=SC2016 # jq filters and stand-ins are single-quoted
# shellcheck disable=SC2317 # tests are found by name
set -u
LOOP=$(cd "$(dirname "$0")/../../manifests/host-health" && pwd)
for tool in dash busybox jq; do
  command -v "$tool" >/dev/null || { echo "rules.sh needs $tool" >&2; exit 2; }
done
umask 022
BASE=$(readlink -f "$(mktemp -d)")
trap 'chmod -R u+rwX "$BASE"; rm -rf "$BASE"' EXIT
chmod 755 "$BASE"
mkdir "$BASE/busybox" "$BASE/dash" "$BASE/stand-ins"
for applet in $(busybox --list); do ln -s "$(command -v busybox)" "$BASE/busybox/$applet"; done
ln -s "$(command -v dash)" "$BASE/dash/sh"

## Stand-ins. They come first on PATH, so no test reaches this machine's sudo, services, journal or packages.

stand_in() { printf '#!/bin/sh\n%s\n' "$2" >"$BASE/stand-ins/$1" && chmod +x "$BASE/stand-ins/$1"; }

# $T/disk is a disk of $T/size kB, whose use is what du finds, plus $T/hidden. All else is on a roomy /.
stand_in df '
for path; do :; done
case $path in */hung) exec sleep 30 ;; esac
[ -e "$path" ] || exit 1
echo "$path" >>"$T/calls/df"
echo "Filesystem 1024-blocks Used Available Capacity Mounted on"
case $(readlink -f "$path")/ in "$T"/disk/*) ;; *) echo "/dev/root 9000000 90000 8910000 1% /"; exit ;; esac
size=$(cat "$T/size") used=$(($(du -sk "$T/disk" | cut -f1) + $(cat "$T/hidden")))
case " $* " in *" -i "*) size=100 used=$(cat "$T/inodes") ;; esac
echo "/dev/fake $size $used $((size - used)) $(((used * 100 + size - 1) / size))% $T/disk"'

# Allows the programs in $T/sudo-allows, and runs them with no more rights than before.
stand_in sudo '
echo "$*" >>"$T/calls/sudo"
[ "$1" = -n ] && [ -s "$T/sudo-allows" ] || exit 1
shift
[ "$*" != -l ] || { echo "    (ALL) $(cat "$T/sudo-allows")"; exit; }
list=; [ "$1" != -l ] || { list=1; shift; }
[ "$1" != -u ] || shift 2
grep -qE "ALL|/${1##*/}(,|$)" "$T/sudo-allows" || exit 1
export PATH="$PATH:/usr/sbin" # its secure_path
[ -n "$list" ] || exec "$@"'

stand_in systemctl '
for unit; do :; done
case $1 in
  show) cat "$T/units/$unit" ;;
  is-active) grep -qx ActiveState=active "$T/units/$unit" ;;
  reset-failed) sed -i /^Result/d "$T/units/$unit" ;;
  start) ! grep -q start-limit-hit "$T/units/$unit" && printf "LoadState=loaded\nActiveState=active\n" >"$T/units/$unit" ;;
  *) exit 1 ;;
esac'
stand_in service 'exec "$HOST_HEALTH_ROOT/etc/init.d/$1" "$2"'
stand_in apt-get '[ "$1" = clean ] && rm "$HOST_HEALTH_ROOT"/var/cache/apt/archives/*.deb'
stand_in journalctl '
keep=${3#--vacuum-size=}
for file in "$2"/*/*@*; do [ "$(cat "$2"/*/*@* | wc -c)" -le $((${keep%M} * 1048576)) ] || rm "$file"; done'

## What tests are written with

fail() {
  printf '%s\n' "$1" "last output: ${OUT:-}" "stderr: $(cat "$T/stderr")"
  exit 1
}

set_up() {
  T=$BASE/$FLAVOUR-$1 D=$BASE/$FLAVOUR-$1/disk
  LOGS=$D/var/log AS=() OUT=''
  mkdir -p "$LOGS" "$T/units" "$D/etc/init.d"
  mkdir -m 777 "$T/calls"
  ln -s /proc "$D/proc"
  echo 100000 >"$T/size"; echo 0 >"$T/hidden"; echo 1 >"$T/inodes"
  echo 'NOPASSWD: ALL' >"$T/sudo-allows"
  : >"$T/stderr"
  local path=$BASE/stand-ins:$BASE/$FLAVOUR
  [ "$FLAVOUR" = busybox ] || path=$path:${TOOLS_PATH:-/usr/bin:/bin}
  VARS=(PATH="$path" T="$T" HOST_HEALTH_ROOT="$D" LOOP_HOST=web1 MOUNTS= SERVICES= LOG_DIRS=
    DISK_PERCENT=90 LOG_DIR_MB=1 MEMORY_PERCENT=100 LOAD_PER_CORE=1000)
  trap '[ -z "${HOLDER:-}" ] || kill "$HOLDER"' EXIT
}

with() { VARS+=("$@"); }
on_host() { (cd "$T" && "${AS[@]}" env -i "${VARS[@]}" "$BASE/$FLAVOUR/sh" -c "$@" </dev/null); }
as_nobody() {
  [ "$(id -u)" = 0 ] || exit 77
  AS=(setpriv --reuid=65534 --regid=65534 --clear-groups)
}
send() { on_host 'eval "$0"' "$(cat "$LOOP/$1.sh")" 2>"$T/stderr"; }

run() {
  OUT=$(send "$1") || fail "$1.sh exited with $?"
  [ ! -s "$T/stderr" ] || fail "$1.sh wrote to stderr"
  iconv -f UTF-8 -t UTF-8 <<<"$OUT" >/dev/null || fail "not UTF-8"
  [ "$(jq -s length <<<"$OUT")" = 1 ] || fail "not one JSON document"
}
expect() { jq -e --arg d "$D" --arg logs "$LOGS" "$1" <<<"$OUT" >/dev/null || fail "expected: $1"; }
check() { "$@" || fail "failed: $*"; }

inspect() {
  run inspect
  expect 'all(.findings[]; keys == ["detail", "key", "rank", "severity", "title"])'
}
healthy() { inspect; expect '.findings == []'; }

plan() { # FINDING [PUSH_BACKS]
  local before=("${VARS[@]}")
  with FINDING="$1" ${2:+"LOOP_PUSH_BACKS=$2"}
  run plan
  VARS=("${before[@]}")
  expect 'keys == ["no_plan"] or
    (keys == ["commands", "finding", "host", "precheck", "risk", "rollback", "rule", "title", "verify", "why"]
     and .host == "web1" and (.commands | length > 0) and (.why | split(". ") | length <= 3)
     and all(.commands[], .rollback[], .precheck, .verify; test("\\p{C}") | not))'
}
no_plan() { expect ".no_plan | test(\"$1\")"; }
planned() { on_host "$(jq -r "$1" <<<"$OUT")" >/dev/null 2>>"$T/stderr"; }

apply() {
  local i
  expect .commands
  planned .precheck || fail "the precheck failed"
  ! planned .verify || fail "verify passed before anything ran"
  for ((i = 0; i < $(jq '.commands | length' <<<"$OUT"); i++)); do planned ".commands[$i]" || fail "command $i failed"; done
  planned .verify || fail "verify failed"
}

text() { # FILE KB
  mkdir -p "$(dirname "$1")"
  yes 'GET /index.html 200 "a line of an ordinary log"' | head -c $(($2 * 1024)) >"$1"
}
noise() { mkdir -p "$(dirname "$1")" && head -c $(($2 * 1024)) /dev/urandom >"$1"; }
old() { touch -d '2 days ago' "$@"; }
fill_to() { # PERCENT, by sizing the disk to what is on it
  echo $((($(du -sk "$D" | cut -f1) + $(cat "$T/hidden")) * 100 / $1 + 1)) >"$T/size"
  with MOUNTS="$D"
}
hold_open() {
  sleep 60 >>"$1" 2>/dev/null &
  HOLDER=$!
  until [ "$(cat "/proc/$HOLDER/comm")" = sleep ]; do sleep .01; done
}
control_script() {
  mkdir -p "$(dirname "$1")"
  printf '#!/bin/sh\ncase $1 in start) : >"$T/calls/up" ;; status) [ -e "$T/calls/up" ] || exit %s ;; *) exit 2 ;; esac\n' "${2:-3}" >"$1"
  chmod +x "$1"
}
unit() { # NAME LOAD ACTIVE SUB [RESULT]
  mkdir -p "$D/run/systemd/system"
  printf 'Result=%s\nLoadState=%s\nActiveState=%s\nSubState=%s\n' "${5:-success}" "$2" "$3" "$4" >"$T/units/$1"
}
fake_proc() { # AVAILABLE_KB_OF_1000000 LOAD_ON_2_CORES
  rm -r "$D/proc"; mkdir -p "$D/proc/self"
  printf 'MemTotal: 1000000 kB\nMemFree: 1 kB\nMemAvailable: %s kB\n' "$1" >"$D/proc/meminfo"
  echo "0.00 $2 0.00 1/1 1" >"$D/proc/loadavg"
  printf 'cpu 1\ncpu0 1\ncpu1 1\n' >"$D/proc/stat"
}

## Both scripts

test_the_common_block_is_the_same_in_both() {
  common() { sed -n '/^# BEGIN COMMON/,/^# END COMMON/p' "$LOOP/$1.sh"; }
  check test -n "$(common plan)"
  check diff <(common inspect) <(common plan)
}

test_no_here_documents() { check test -z "$(grep -h '<<' "$LOOP"/*.sh)"; }

test_nonsense_is_refused() {
  local good=("${VARS[@]}" FINDING=memory) bad script name
  for bad in DISK_PERCENT={,0,101,9x,-1,090} MEMORY_PERCENT=90.5 LOG_DIR_MB=99999999999999999999 \
    LOAD_PER_CORE={,0.0,.,1.2.3,many} MOUNTS=var LOG_DIRS={logs,/} SERVICES={-H,'a b','x;y',bin/x}; do
    for script in inspect plan; do
      VARS=("${good[@]}" "$bad") name=${bad%%=*}
      ! OUT=$(send "$script") || fail "$script.sh took $bad"
      check test -z "$OUT"
      check grep -q "${name,,}" "$T/stderr"
    done
  done
}

test_looking_changes_nothing() {
  text "$LOGS/app.log" 3000; fill_to 95; with LOG_DIRS="$LOGS"
  local before
  before=$(find "$D" -printf '%p %s %T@\n')
  inspect; plan "disk:$D"; plan "logs:$LOGS"; plan "inodes:$D"
  check test "$before" = "$(find "$D" -printf '%p %s %T@\n')"
}

## Inspection

test_a_disk_is_a_finding_only_above_the_limit() {
  text "$LOGS/app.log" 2000
  fill_to 90; healthy
  fill_to 93; inspect
  expect '.findings | length == 1 and (.[0] | .key == "disk:\($d)" and .severity == "high" and .title == "\($d) is 93% full")'
}

test_inodes() {
  with MOUNTS="$D"; echo 97 >"$T/inodes"; mkdir "$D/spool"; touch "$D/spool/"{1..30}
  inspect; expect '[.findings[].key] == ["inodes:\($d)"]'
  plan "inodes:$D"; no_plan 'spool/ .30.'
}

test_what_cannot_be_checked_is_a_finding() {
  control_script "$D/bin/shy" 4; fake_proc 1 1; rm "$D/proc/"{meminfo,loadavg}
  with MOUNTS="$D/gone"$'\n'"$LOGS"$'\n'auto LOG_DIRS="$D/none" SERVICES="ghost"$'\n'"$D/bin/shy" MEMORY_PERCENT=90 LOAD_PER_CORE=2
  inspect; expect '.findings | length == 8 and all(.title | startswith("Could not check"))'
  expect '[.findings[].rank] == [1, 1, 1, 1, 2, 2, 3, 4]'
  local key
  for key in "disk:$D/gone" "logs:$D/none" service:ghost "service:$D/bin/shy" disk:auto; do plan "$key"; no_plan 'Could not'; done
  plan "disk:$LOGS"; no_plan 'Nothing is mounted'
  plan unreachable; no_plan 'No rule covers'
}

test_a_hung_mount_does_not_hide_the_rest() {
  text "$LOGS/app.log" 2000; fill_to 95; with MOUNTS="$D/hung"$'\n'"$D"
  SECONDS=0; inspect
  check test "$SECONDS" -lt 15
  expect '.findings | (.[0].detail | test("may be hung")) and .[1].key == "disk:\($d)"'
}

test_auto_is_each_writable_local_filesystem_once() {
  fake_proc 1 1; mkdir "$D/"{"my data",bind,nfs,snap,ram,pool,broken}
  printf 'nodev\ttmpfs\nnodev\tnfs4\nnodev\tzfs\n\text4\n\tsquashfs\n' >"$D/proc/filesystems"
  printf '1 1 %s\n' "8:1 / / rw - ext4 a rw" "8:2 /sub $D/bind rw - ext4 b rw" "8:2 / $D/my\\040data rw shared:1 - ext4 b rw" \
    "0:3 / $D/nfs rw - nfs4 c rw" "7:0 / $D/snap ro - squashfs d ro" "0:4 / $D/ram rw - tmpfs e rw" \
    "0:5 / $D/pool rw - zfs f rw" "8:3 / $D/broken rw - ext4 g ro,x" >"$D/proc/self/mountinfo"
  with MOUNTS=auto; healthy
  check test "$(uniq "$T/calls/df")" = "/"$'\n'"$D/my data"$'\n'"$D/pool"
}

test_memory_and_load() {
  with MEMORY_PERCENT=90 LOAD_PER_CORE=1.5
  fake_proc 100000 3.00; healthy
  fake_proc 50000 3.10; inspect
  expect '[.findings[] | .title, .severity] == ["Memory is 95% used", "medium", "Load is 3.1 on 2 cores", "medium"]'
  fake_proc 0 99999; inspect; expect '.findings[0].severity == "high"'
  with MEMORY_PERCENT=100 LOAD_PER_CORE=1000.0; healthy
}

test_memory_and_load_name_processes_and_kill_none() {
  fake_proc 1 1; mkdir "$D/proc/"{7,8,9}
  printf 'Name:\tjava\nVmRSS:\t 2097152 kB\n' | tee "$D/proc/7/status" >"$D/proc/8/status"
  printf 'Name:\ta "b\\\377\nVmRSS:\t 500 kB\n' >"$D/proc/9/status"
  echo 'java --password=hunter2' >"$D/proc/7/cmdline"
  echo '7 (a) (b) D 1 1 1 0 -1 0 0 0 0 0 5 5 0 0' >"$D/proc/7/stat"
  plan memory; no_plan 'memory: java 4.0 GB in 2 processes, a '; expect '.no_plan | test("hunter2") | not'
  plan load; expect '.no_plan | contains("a) (b 0% CPU (1 waiting for I/O)")'
}

test_any_name_makes_valid_json() {
  local name=$D/$'a "b\\ \t\001\377\303 \342\200\256 é'
  text "$name/x.log" 1500; with LOG_DIRS="$name"
  inspect; expect '.findings[0].key == "logs:\($d)/a \"b\\ \\x09\\x01\\xff\\xc3 \\xe2\\x80\\xae é"'
  plan "logs:$name"; no_plan 'cannot be shown'
}

test_a_log_folder_that_cannot_be_read_is_not_healthy() {
  as_nobody; text "$LOGS/private/app.log" 3000; chmod 700 "$LOGS/private"; with LOG_DIRS="$LOGS"
  inspect; expect '.findings[0].detail | test("cannot read all")'
  check test ! -e "$T/calls/sudo"
}

## Logs

test_compress_then_truncate_then_nothing() {
  text "$LOGS/app.log" 3000; cp "$LOGS/app.log" "$T/copy"; hold_open "$LOGS/app.log"; fill_to 93
  with LOOP_FEEDBACK='$(touch evaluated) `touch evaluated`'
  plan "disk:$D" 2; no_plan 'cannot read your notes'
  plan "disk:$D" 1; expect '.rule == "disk-log" and .commands == ["truncate -c -s 0 \($logs)/app.log"]'
  expect '.why | test("lost for good") and test("cannot read your notes")'
  plan "disk:$D"; expect '.rule == "compress-log" and (.why | test("open in sleep")) and (.verify | test("df "))'
  apply; healthy
  check cmp "$T/copy" <(gzip -dc "$LOGS/app.log.gz")
  check test ! -e "$T/evaluated"
  plan "disk:$D"; no_plan 'within the limit'
}

test_no_compressing_without_room() {
  text "$LOGS/app.log" 3000; fill_to 100
  plan "disk:$D"; expect '.rule == "disk-log"'; apply; healthy
}

test_an_earlier_archive_is_not_overwritten() {
  text "$LOGS/app.log" 3000; echo earlier >"$LOGS/app.log.gz"; fill_to 93
  plan "disk:$D"; apply; healthy
  check grep -qx earlier "$LOGS/app.log.gz"
}

test_several_files_if_one_is_not_enough() {
  local n
  for n in a b c; do text "$LOGS/$n.log" 900; done
  text "$LOGS/small.log" 60; with LOG_DIRS="$LOGS"
  plan "logs:$LOGS" 1; expect '.commands | length == 3'; apply; healthy
  check test -s "$LOGS/small.log"
}

test_rotated_logs_go_before_live_ones() {
  text "$LOGS/app.log" 3000; noise "$LOGS/app.log.2.gz" 1000; old "$LOGS/app.log.2.gz"; fill_to 100
  plan "disk:$D"; expect '.rule == "old-logs" and .commands == ["rm -f \($logs)/app.log.2.gz"]'; apply; healthy
}

test_compressing_a_rotated_log_can_be_undone() {
  text "$LOGS/syslog-20240131" 3000; old "$LOGS/syslog-20240131"; fill_to 93
  plan "disk:$D"; apply
  check test ! -e "$LOGS/syslog-20240131"
  check planned '.rollback[0]'
  check test "$(wc -c <"$LOGS/syslog-20240131")" = 3072000
}

test_a_rotated_log_that_is_open_is_not_removed() {
  text "$LOGS/app.log.1" 3000; old "$LOGS/app.log.1"; hold_open "$LOGS/app.log.1"; fill_to 100
  plan "disk:$D"; expect '.commands == ["truncate -c -s 0 \($logs)/app.log.1"]'
}

test_a_deleted_open_log() {
  text "$LOGS/app.log" 3000; hold_open "$LOGS/app.log"; rm "$LOGS/app.log"; echo 3000 >"$T/hidden"; fill_to 95
  plan "disk:$D"; expect '.rule == "deleted-log" and (.why | test("sleep still holds"))'
  check planned .precheck; check planned '.commands[0]'
  check test "$(stat -L -c %s "/proc/$HOLDER/fd/1")" = 0
}

test_only_plain_logs_are_touched() {
  local name
  for name in var/log/{wtmp,wtmp.1,btmp,lastlog,faillog,audit/audit.log,journal/x/system.journal,data.csv} \
    var/log/mysql/{mysql-bin.000001,mysql-bin.log,ib_logfile0,tc.log} var/log/kafka/t-0/00000000000000000000.log \
    db/{pg_wal/000000010000000000000001,redo01.log,000003.log,CommitLog-7-1.log,wal/a.log,results.out}; do
    text "$D/$name" 500
  done
  noise "$LOGS/binary.log" 900
  head -c 500000 /dev/zero >"$D/db/preallocated.log"
  text "$T/precious" 500; ln -s "$T/precious" "$LOGS/link.log"
  text "$D/db/table" 500; ln "$D/db/table" "$LOGS/hard.log"
  find "$D" -type f -exec touch -d '2 days ago' {} +
  fill_to 91; plan "disk:$D"; no_plan 'Largest files: [^,]*binary.log .900 kB.*holds binary data'
}

test_a_log_outside_log_folders_is_riskier() {
  text "$D/srv/app.log" 3000; fill_to 100
  plan "disk:$D"; expect '.risk == "medium"'
}

test_awkward_names_are_quoted() {
  local name
  with LOG_DIRS="$LOGS"
  for name in 'a b' "it's" 'q"\n' '$(touch evaluated)' '`touch evaluated`;*' -rf 'журнал-é'; do
    text "$LOGS/$name.log" 1500
    plan "logs:$LOGS"; apply; healthy
    check test -s "$LOGS/$name.log.gz"
  done
  check test ! -e "$T/evaluated"
}

test_names_that_hide_something_are_never_offered() {
  local name
  with LOG_DIRS="$LOGS"; text "$T/outside.log" 1500
  for name in $'a\tb' $'a\033[2K' $'a\377' $'a\342\200\213b' $'a\342\200\256b' $'a\302\240b' $'a\nb' \
    $'x\n9999 512 1:1 1 0 0 1536000 '"$T/outside"; do
    text "$LOGS/$name.log" 1500
    plan "logs:$LOGS"; no_plan 'Largest files'
    rm "$LOGS/$name.log"
  done
}

test_the_precheck_notices_a_rotation_or_a_swap() {
  text "$LOGS/app.log" 3000; fill_to 100; plan "disk:$D"
  check planned .precheck
  mv "$LOGS/app.log" "$T/moved"; echo new >"$LOGS/app.log"
  ! planned .precheck || fail "passed on a rotated log"
  ln -sf "$T/moved" "$LOGS/app.log"
  ! planned .precheck || fail "passed on a symlink"
}

test_a_plan_that_is_not_enough_says_so() {
  noise "$D/data" 9000; text "$LOGS/app.log" 400; fill_to 100
  plan "disk:$D"; expect '.why | test("not enough")'; apply
  inspect; expect '.findings | length == 1'
}

## The journal and the package cache

journal() { local n; for n in $(seq -w "$1"); do noise "$LOGS/journal/id/system@$n.journal" 2048; done; }

test_the_journal_is_vacuumed_no_more_than_needed() {
  journal 12; fill_to 95
  plan "disk:$D"; expect '.rule == "journal"'; apply; healthy
  check test "$(find "$LOGS/journal" -type f | wc -l)" -ge 10
}

test_the_package_cache_goes_before_logs() {
  noise "$D/var/cache/apt/archives/a.deb" 11000; text "$LOGS/app.log" 12000; fill_to 95; fake_proc 1 1
  plan "disk:$D"; expect '.rule == "package-cache"'
  mkdir "$D/proc/7"; echo dpkg >"$D/proc/7/comm"
  ! planned .precheck || fail "passed during an upgrade"
  rm -r "$D/proc/7"; apply; healthy
}

test_a_small_or_distant_cache_or_journal_is_not_offered() {
  noise "$D/var/cache/apt/archives/a.deb" 2000; journal 1; fill_to 95
  plan "disk:$D"; no_plan 'No rule'
  noise "$D/var/cache/apt/archives/a.deb" 11000; journal 6
  mv "$D/var" "$T/var"; ln -s "$T/var" "$D/var"; noise "$D/data" 2000; fill_to 95
  plan "disk:$D"; no_plan 'No rule'
}

test_rules_combine_if_none_is_enough() {
  noise "$D/var/cache/apt/archives/a.deb" 11000; text "$LOGS/app.log" 11000; echo 180000 >"$T/hidden"; fill_to 98; fake_proc 1 1
  plan "disk:$D"; expect '.rule == "package-cache+compress-log"'; apply; healthy
}

## Rights

test_sudo_only_where_it_must_and_may() {
  as_nobody; text "$LOGS/app.log" 3000; fill_to 100
  plan "disk:$D"; expect '.commands == ["sudo -n truncate -c -s 0 \($logs)/app.log"]'
  local rules
  for rules in '' 'NOPASSWD: /usr/bin/uptime' 'ALL' 'NOPASSWD: /usr/bin/uptime, PASSWD: ALL'; do
    printf %s "$rules" >"$T/sudo-allows"
    plan "disk:$D"; no_plan 'nobody lacks the right to run truncate .* as root'
  done
  chown 65534 "$LOGS/app.log"
  plan "disk:$D"; expect '.commands == ["truncate -c -s 0 \($logs)/app.log"]'; apply
}

test_a_folder_that_anyone_can_write_is_left_alone() {
  text "$LOGS/app/app.log" 3000; fill_to 100; chmod 777 "$LOGS"
  plan "disk:$D"; no_plan 'swap it for a symlink'
  chmod 1777 "$LOGS"
  plan "disk:$D"; apply
}

test_root_never_acts_in_another_users_folder() {
  as_nobody; text "$LOGS/app/app.log" 3000; fill_to 100; chown daemon "$LOGS/app"
  plan "disk:$D"; no_plan 'swap it for a symlink'
  chown daemon "$LOGS/app/app.log"
  plan "disk:$D"; expect '.commands[0] | startswith("sudo -n -u daemon truncate")'
  chown root "$LOGS/app"; chmod 1777 "$LOGS/app"
  plan "disk:$D"; expect '.commands[0] | startswith("sudo -n -u daemon truncate")'
  AS=(); plan "disk:$D"; expect '.commands[0] | test("-u daemon")'
}

## Services

test_systemd_has_three_answers() {
  unit up loaded active running; unit off loaded inactive dead; unit loop loaded activating auto-restart
  unit masked masked inactive dead; unit typo not-found inactive dead; unit slow loaded activating start
  with SERVICES=$'up\noff\nloop\nmasked\ntypo\nslow\nno-bus'
  inspect; expect '[.findings[].severity] == ["high", "high", "high", "medium", "medium", "medium"]'
  plan service:up; no_plan 'running now'
  plan service:loop; no_plan 'already restarting'
  plan service:masked; no_plan masked
  plan service:other; no_plan 'not in this host'
  plan service:off 1; no_plan 'cannot read your notes'
}

test_a_unit_that_hit_its_start_limit_is_started() {
  unit web loaded failed failed start-limit-hit; with SERVICES=web
  plan service:web; expect '.rollback[0] | endswith("systemctl stop web")'; apply; healthy
}

test_an_init_script_is_started() {
  control_script "$D/etc/init.d/web"; with SERVICES=web
  sed -i '1a case $PATH in */usr/sbin*) ;; *) exit 3 ;; esac' "$D/etc/init.d/web" # as if it called start-stop-daemon
  inspect; expect '.findings[0].title == "web is not running"'
  plan service:web; apply; healthy
  plan service:web; no_plan 'running now'
}

test_starting_a_service_names_the_missing_right() {
  as_nobody; unit web loaded inactive dead; control_script "$D/bin/app"; with SERVICES="web"$'\n'"$D/bin/app"
  plan service:web; expect '.commands == ["sudo -n systemctl start web"]'
  plan "service:$D/bin/app"; expect '.commands == ["sudo -n \($d)/bin/app start"]'
  chmod 777 "$D/bin/app"; plan "service:$D/bin/app"; no_plan 'could replace it'
  : >"$T/sudo-allows"; plan service:web; no_plan 'lacks the right to run systemctl start web as root'
}

## What `loopbot demo` relies on

demo() {
  local scratch="$T/my scratch" n
  text "$scratch/logs/webapp.log" 3000; control_script "$scratch/bin/webapp"
  [ ${#AS[@]} = 0 ] || chown -R 65534:65534 "$scratch"
  with LOG_DIRS="$scratch/logs" SERVICES="$scratch/bin/webapp" HOST_HEALTH_ROOT=
  inspect; expect '.findings | length == 2'
  for n in 0 1; do plan "logs:$scratch/logs" $n; expect 'all(.commands[]; contains("my scratch/logs/"))'; done
  apply
  plan "service:$scratch/bin/webapp"; apply; healthy
  check test ! -e "$T/calls/sudo"
}
test_the_demo() { demo; }
test_the_demo_without_root() { as_nobody; demo; }

passed=0 failed=0
for FLAVOUR in dash busybox; do
  for name in $(compgen -A function test_ | grep -e "${1:-.}"); do
    said=$(exec 2>&1; set_up "$name"; "$name")
    case $? in
      0) passed=$((passed + 1)) ;;
      77) echo "skipped, needs root: $name ($FLAVOUR)" ;;
      *) failed=$((failed + 1)); printf 'FAILED %s (%s)\n%s\n\n' "$name" "$FLAVOUR" "$said" ;;
    esac
    chmod -R u+rwX "$BASE/$FLAVOUR-$name"; rm -rf "${BASE:?}/$FLAVOUR-$name"
  done
done
echo "$passed passed, $failed failed"
[ "$failed" = 0 ] && [ "$passed" -gt 0 ]

# shellcheck shell=sh
# The kernel's counters and limits: memory, load, tasks, connections, RAID and the clock.

# Prints "NAME=first line" for each NAME=FILE whose file can be read.
# dash's `read` takes one byte at a time, and a number in /proc/sys is given only to the first read, so `head` is used.
first_lines() {
  for pair; do
    [ -r "${pair#*=}" ] && first_line=$(head -n 1 "${pair#*=}") && echo "${pair%%=*}=$first_line"
  done
  return 0
}

memory() {
  awk '$1 ~ /^(MemTotal|MemAvailable|SwapTotal|SwapFree):$/ { sub(/:/, "", $1); print $1 "=" $2 }' /proc/meminfo || return
  [ ! -r /proc/spl/kstat/zfs/arcstats ] || awk '$1 == "size" || $1 == "c_min" { print "arc_" $1 "=" $3 }' /proc/spl/kstat/zfs/arcstats
  in_container || return 0
  # A container's own limit, under version 2 and version 1 of cgroups.
  group=/sys/fs/cgroup
  first_lines limit=$group/memory.max used=$group/memory.current \
    limit=$group/memory/memory.limit_in_bytes used=$group/memory/memory.usage_in_bytes
  grep -shE '^(in)?active_file ' $group/memory.stat | tr ' ' =
  grep -shE '^total_(in)?active_file ' $group/memory/memory.stat | sed 's/^total_//; s/ /=/'
}

counters() {
  echo "cores=$(grep -c '^cpu[0-9]' /proc/stat)"
  first_lines loadavg=/proc/loadavg pid_max=/proc/sys/kernel/pid_max threads_max=/proc/sys/kernel/threads-max \
    connections=/proc/sys/net/netfilter/nf_conntrack_count connections_max=/proc/sys/net/netfilter/nf_conntrack_max
  ! in_container || first_lines tasks=/sys/fs/cgroup/pids.current tasks_max=/sys/fs/cgroup/pids.max \
    tasks=/sys/fs/cgroup/pids/pids.current tasks_max=/sys/fs/cgroup/pids/pids.max
}

# kernel_log PATTERN: the kernel's last lines that match, each after the seconds since the boot in brackets.
kernel_log() (
  log=$({ has_systemd && journal --dmesg --lines 20000 --output short-monotonic; } || peek 10 dmesg) || return 77
  printf '%s\n' "$log" | grep -E -e "$1" | tail -n 50 | cut -c 1-500
)

# How many processes the kernel has killed for want of memory since the boot, and its lines about them.
oom_kills() {
  ! in_container || return 0
  kills=$(awk '$1 == "oom_kill" { print $2 }' /proc/vmstat) || return
  [ "${kills:-0}" != 0 ] || return 0
  echo "kills=$kills"
  kernel_log 'Killed process [0-9]+|oom-kill:constraint='
}

# For each ext4 filesystem that has met errors since its last fsck: its device's number and name, how many errors there
# were, and the time of the last.
ext4_errors() {
  ! in_container || return 0
  set +f
  for folder in /sys/fs/ext4/*; do
    count=$(cat "$folder/errors_count" 2>/dev/null) name=${folder##*/}
    [ "${count:-0}" = 0 ] || echo "$(cat "/sys/class/block/$name/dev") $name $count $(cat "$folder/last_error_time")"
  done
}

# The kernel's table of software RAID arrays, and then a line for each btrfs filesystem: its id, how many of its disks
# are missing, how many have failed to take writes, and the disks that it has. Linux tells this since version 5.6.
raid_arrays() {
  ! in_container || return 0
  [ ! -e /proc/mdstat ] || cat /proc/mdstat || return
  set +f
  for folder in /sys/fs/btrfs/*; do
    [ -d "$folder/devinfo" ] || continue
    missing=$(cat "$folder"/devinfo/*/missing | grep -c 1)
    failing=$(grep -slE '^(write|flush)_errs [1-9]' "$folder"/devinfo/*/error_stats | grep -c .)
    echo "btrfs ${folder##*/} $missing $failing $(cd "$folder/devices" && echo ./* | sed 's|\./||g')"
  done
}

# Whether the clock is in sync, if a daemon is there to keep it so. A container has no clock of its own.
# chrony is asked itself, because it tells the kernel that the clock is in sync only if its config has `rtcsync`.
clock_sync() {
  ! in_container || return 0
  if has chronyc && each_process '^chronyd$' comm | grep -q .; then
    peek 10 chronyc -n tracking
  elif has_systemd && bounded 10 systemctl is-active --quiet systemd-timesyncd chrony chronyd ntp ntpd ntpsec openntpd; then
    bounded 10 timedatectl status
  fi
}

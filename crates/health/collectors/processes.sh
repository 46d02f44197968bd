# shellcheck shell=sh
# Processes. Only their names are read, because command lines can hold secrets.

# each_process PATTERN FILE...: the lines that match in those files of every process, each after the file's path.
# It returns 77 if the host hides other users' processes, and root is not allowed.
each_process() (
  pattern=$1
  shift
  if [ -r /proc/1/stat ]; then
    for name; do
      set +f
      printf '%s\n' /proc/[0-9]*/"$name" | xargs grep -sHE "$pattern"
      set -f
    done
  else
    can_be_root find /proc || return 77
    for name; do
      as_root bounded 20 find /proc -maxdepth 2 -path '/proc/[0-9]*' -name "$name" -exec grep -sHE "$pattern" {} +
    done
  fi
  return 0
)

# cgroup_of PID: the cgroup by which systemd keeps track of a process, or "/".
cgroup_of() (
  cgroup=$(peek 5 head -n 50 "/proc/$1/cgroup" | sed -n 's/^[0-9]*:name=systemd://p; s/^0:://p' | head -n 1)
  printf '%s\n' "${cgroup:-/}"
)

# The processes that may be near their limit of open files: the id, the limit, the count, the cgroup and the name.
# Anyone can read the size of a process's table of descriptors, so only those with a large table need counting.
descriptor_use() {
  lines=$(each_process '^(Name:|FDSize:|Max open files)' status limits) || return
  for line in $(echo "$lines" | awk '
    { split($0, path, "/"); pid = path[3] }
    /\/status:Name:/ { name[pid] = substr($0, index($0, "Name:") + 6) }
    /\/status:FDSize:/ { table[pid] = $2 }
    /\/limits:/ && $4 + 0 >= 16 && table[pid] * 2 > $4 + 0 { print pid, $4, name[pid] }'); do
    pid=${line%% *} rest=${line#* }
    # Since Linux 6.2 the size of this folder is the count, and anyone can read it.
    count=$(stat -c %s "/proc/$pid/fd" 2>/dev/null)
    if [ "${count:-0}" = 0 ]; then
      listing=$(peek 10 ls "/proc/$pid/fd") && count=$(echo "$listing" | wc -l) || count=unknown
    fi
    [ ! -d "/proc/$pid" ] && [ -r /proc/1/stat ] && continue
    printf '%s %s %s %s %s\n' "$pid" "${rest%% *}" "$count" "$(cgroup_of "$pid")" "${rest#* }"
  done
}

# For each name of a process: how many there are, their threads, and their kB in memory and in swap.
process_sizes() {
  each_process '^(Name|Threads|VmRSS|VmSwap):' status | awk '
    /\/status:Name:/ { name = substr($0, index($0, "Name:") + 6); count[name]++ }
    /\/status:Threads:/ { threads[name] += $2 }
    /\/status:VmRSS:/ { memory[name] += $2 }
    /\/status:VmSwap:/ { swap[name] += $2 }
    END { for (name in memory) printf "%d %d %.0f %.0f %s\n", count[name], threads[name], memory[name], swap[name], name }
  ' | sort
}

# For each name of a busy process: its ticks in one second, and how many of its processes wait for a disk.
# On a busy host the two readings are more than a second apart, so the time between them is measured.
process_activity() {
  { each_process . stat; cat /proc/uptime; sleep 1; each_process . stat; cat /proc/uptime; } | awk '
    /^[0-9]/ { seconds = $1 - uptime; uptime = $1 }
    match($0, /\(.*\)/) {
      name = substr($0, RSTART + 1, RLENGTH - 2); split(substr($0, RSTART + RLENGTH), field, " ")
      if ($1 in before) { ticks[name] += field[12] + field[13] - before[$1]; waiting[name] += (field[1] == "D") }
      before[$1] = field[12] + field[13]
    }
    END { for (name in ticks) if (ticks[name] + waiting[name] > 0) print int(ticks[name] / (seconds > 1 ? seconds : 1)), waiting[name], name }' | sort
}

process_state() { awk '$1 == "State:" { print $2 }' "/proc/$1/status"; }

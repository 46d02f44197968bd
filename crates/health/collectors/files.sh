# shellcheck shell=sh
# Files that a fix might clear away, and what tells them from data.

FILE_FORMAT='%f %b %B %d:%i %h %u %Y %s %n'

# candidates own|root LARGE_KB FOLDER...: the files that are named like logs, dumps or packages, and the folders that
# are named like stores of sessions. The rules judge each of them. Past 50,000, only the large ones are listed.
candidates() {
  user=$1 large=$2 folders=''
  shift 2
  for folder; do [ ! -d "$folder" ] || folders=$folders$folder$NL; done
  # shellcheck disable=SC2086 # one folder a line
  set -- stream 40 find $folders -xdev ! -path "*$NL*" \( -type d -iname '*sess*' -o -type f \( -iname '*log*' \
    -o -path '*/log/*' -o -path '*/logs/*' -o -name '*.out*' -o -name '*.err*' -o -name core -o -name 'core[._-]*' \
    -o -name '*.core' -o -name '*.crash' -o -name '*.deb' -o -name '*.rpm' \) \) -exec stat -c "$FILE_FORMAT" {} +
  [ "$user" = own ] || set -- as_root "$@"
  "$@" | awk -v large="$large" '/^exit:/ || (/^[48]/ && !seen[$4]++ && (++count <= 50000 || $2 * $3 / 1024 >= large))'
}

# open_files own|root: the files that processes hold open, each named as /proc/PID/fd/N. Small ones are left out.
open_files() {
  user=$1
  set +f
  set -- find /proc/[0-9]*/fd -type l -exec stat -L -c "$FILE_FORMAT" {} +
  set -f
  {
    if [ "$user" = root ] && can_be_root "$@"; then
      echo "seen=all"
      as_root stream 15 "$@"
    fi
    # In a container, root may not be allowed to see what this user can.
    stream 15 "$@"
  } | awk '/^seen=/ || (/^8/ && $2 * $3 > 16384 && !seen[$4]++)'
}

# descriptor /proc/PID/fd/N: the process, its user, and the file that it has open there.
descriptor() {
  echo "process=$(cat "${1%/fd/*}/comm")"
  echo "uid=$(stat -c %u "${1%/*}")"
  link=$(bounded 5 readlink "$1") && echo "readable=yes" || link=$(peek 5 readlink "$1") || return
  printf 'link=%s\n' "$link"
}

# sample FILE: what the two ends of a file are made of. It prints no text from the file but its first 32 bytes, in hex.
sample() {
  file=$1 reader=''
  if [ ! -r "$file" ]; then
    { can_be_root head -c 131072 "$file" && can_be_root tail -c 131072 "$file"; } || return 77
    reader="sudo$NL-n"
  fi
  # shellcheck disable=SC2086 # one word a line
  ends() { timeout 5 $reader head -c 131072 "$file" && timeout 5 $reader tail -c 131072 "$file"; } 2>/dev/null
  echo "bytes=$(ends | wc -c)"
  echo "control=$(ends | tr -cd '\001-\006\016-\032\034-\037' | wc -c)"
  echo "nul=$(ends | tr -cd '\000' | wc -c)"
  echo "start=$(ends | in_hex)"
  # Old versions of gzip cannot keep the original.
  ! echo | gzip -k -c >/dev/null 2>&1 || echo "packed=$(ends | gzip -1 | wc -c)"
}

# first_bytes FILE: the first 32 bytes in hex, and on a second line the same of what gzip unpacks from the file.
# Where dd can, it leaves the time of the last read as it is.
first_bytes() {
  [ ! -d "$1" ] || return 0
  if dd --version >/dev/null 2>&1; then
    set -- dd "if=$1" bs=4096 count=1 iflag=noatime,nofollow,nonblock status=none
  else
    set -- head -c 4096 "$1"
  fi
  can_be_root "$@" || return 77
  [ "$ME" = 0 ] || set -- sudo -n "$@"
  timeout 5 "$@" >/dev/null || return
  { timeout 5 "$@" | in_hex; echo; timeout 5 "$@" | gzip -dc | in_hex; } 2>/dev/null
}

in_hex() { head -c 32 | od -An -v -tx1 | tr -d ' \n'; }

# named_like DEPTH PATTERNS FOLDER...: the paths under the folders whose names fit one of the space-separated patterns.
named_like() {
  depth=$1 patterns=$(echo "$2" | tr ' ' '\n')
  shift 2
  set -- "$@" -xdev -mindepth 1 -maxdepth "$depth" \( -name ''
  for pattern in $patterns; do set -- "$@" -o -iname "$pattern"; done
  peek 20 find "$@" \) -prune -print
}

# old_entries FOLDER FIND_COMMAND: sums up what the command finds, in all and for each large entry of the folder.
# An entry's line has its kB, its number of files, its name, a slash, and the inode, owner and path of its largest file.
old_entries() {
  stream 30 sh -c "$2 -exec stat -c '%b %B %d:%i %u %n' {} +" | FOLDER=$1/ awk '
    /^[0-9]+ [0-9]+ [0-9:]+ [0-9]+ \// {
      size = $1 * $2 / 1024; path = substr($0, index($0, "/")); all_kb += size; all_count++
      entry = substr(path, length(ENVIRON["FOLDER"]) + 1); sub("/.*", "", entry)
      kb[entry] += size; count[entry]++
      if (size >= largest[entry] + 0) { largest[entry] = size; file[entry] = $3 " " $4 " " path }
    }
    END {
      printf "kb=%.0f\ncount=%.0f\n", all_kb, all_count
      for (entry in kb)
        if (kb[entry] * 100 > all_kb || count[entry] * 100 > all_count)
          printf "entry %.0f %.0f %s/%s\n", kb[entry], count[entry], entry, file[entry]
    }' | sort
}

# in_use FOLDER: the paths under the folder that any process has open, has mapped, or works in.
in_use() {
  folder=$1
  set +f
  set -- ls -l /proc/[0-9]*/fd /proc/[0-9]*/cwd /proc/[0-9]*/map_files
  set -f
  can_be_root "$@" || return 77
  # In a container, root may not be allowed to see what this user can.
  { as_root stream 20 "$@"; stream 20 "$@"; } | FOLDER=$folder/ awk '
    /^exit:/ && $0 != "exit:137" { ended++ }
    (at = index($0, " -> " ENVIRON["FOLDER"])) && !seen[substr($0, at + 4)]++ { print substr($0, at + 4) }
    END { exit ended == 2 ? 0 : 124 }'
}

# selection FIND_COMMAND: how many files the command finds, their kB, their last change of any kind, and the hash that a
# precheck pins them by.
selection() {
  listing=$(bounded 60 sh -c "$1 -exec stat -c '%Z %i %Y %s %n' {} +") || { echo "$listing" | head -n 3; return 1; }
  printf '%s\n' "$listing" | awk '
    NF { count++; kb += int(($4 + 4095) / 4096) * 4; if ($1 + 0 > changed) changed = $1 + 0 }
    END { printf "count=%.0f\nkb=%.0f\nchanged=%.0f\n", count, kb, changed }'
  echo "hash=$(printf '%s\n' "$listing" | sed 's/^[0-9]* //' | sort -n | sha256sum | cut -c 1-12)"
}

devices_of() { peek 5 stat -c %d "$@"; }

# shellcheck shell=sh
# Filesystems: what is mounted, what should be, how full each one is, and what takes the space.

# A sandbox, such as the bot's own systemd unit, makes mounts look read-only. Process 1 sees them as they are.
mount_table() {
  awk '$5 !~ /^\/(proc|sys)\// { print "own", $0 }' /proc/self/mountinfo || return
  [ ! -r /proc/1/mountinfo ] || awk '$5 !~ /^\/(proc|sys)\// { print "init", $5, $6 }' /proc/1/mountinfo
  [ ! -e /etc/fstab ] || awk '$1 !~ /^#/ && NF >= 3 { print "fstab", $1, $2, $3, $4 }' /etc/fstab
}

# usage PATH: the block size; all, free and available blocks; and all and free inodes.
usage() { peek 5 stat -f -c '%S %b %f %a %c %d' "$1"; }

# The usage of each filesystem that is on a local disk, and of the tmpfs mounts that services depend on.
# It leaves network mounts alone, because a dead one would hang.
local_usage() {
  points=$(awk '
    BEGIN { while ((getline <"/etc/fstab") > 0) if ($1 !~ /^#/) in_fstab[$2] = 1 }
    FILENAME ~ /filesystems$/ { if ($1 != "nodev") on_disk[$1] = 1; next }
    {
      for (i = 7; i < NF && $i != "-"; i++) continue
      type = $(i + 1)
      if (!($5 in source)) order[++count] = $5
      is_local = (type in on_disk) || type ~ /^(zfs|ubifs|jffs2)$/ || ($5 == "/" && type !~ /^(nfs|cifs|smb|ceph)/) ||
        (type == "tmpfs" && ($5 ~ /^\/(run|tmp|var\/tmp|var\/log)$/ || $5 in in_fstab))
      # A later mount hides an earlier one at the same place.
      source[$5] = (is_local && type !~ /^(squashfs|iso9660|erofs|udf|cramfs)$/) ? $3 $4 : ""
    }
    END { for (i = 1; i <= count; i++) if (source[order[i]] != "" && !seen[source[order[i]]]++) print order[i] }
  ' /proc/filesystems /proc/self/mountinfo) || return
  for point in $points; do
    case $point in *\\*) path=$(printf '%b' "$(printf %s "$point" | sed 's/\\/\\0/g')") ;; *) path=$point ;; esac
    [ ! -f "$path" ] || continue
    measured=$(usage "$path")
    printf '%s %s %s\n' "$point" "$?" "${measured%%"$NL"*}"
  done
}

# The health of each ZFS pool, and the bytes that are used and available in it.
zfs_pools() {
  { [ -e /proc/spl/kstat/zfs ] && has zpool; } || return 0
  bounded 10 zpool list -H -o name,health && bounded 10 zfs list -Hp -d 0 -o name,used,avail
}

pool_status() { bounded 10 zpool status "$1"; }

folder_size() { [ -d "$1" ] || return 66; bounded 30 du -skx "$1/"; }

# survey FOLDER...: the folders and files that take much of a filesystem. Each line has the kB, the kB that were
# written in the last day, the number of files and the path. "exit:0" at the end says that everything was read.
survey() {
  format='%b %B %Y %n'
  as_root stream 30 find "$@" -xdev ! -path "*$NL*" -exec stat -c "$format" {} + \
    -o -exec stat -c "${format% %n} $1/(a name with a line break)" {} + |
    awk -v since="$(($(date +%s) - 86400))" '
      function add(path, size, new, files) { kb[path] += size; recent[path] += new; count[path] += files }
      /^exit:/ { last = $0 }
      /^[0-9]+ [0-9]+ [0-9]+ \// {
        size = $1 * $2 / 1024; new = $3 >= since ? size : 0; path = substr($0, index($0, "/"))
        all_kb += size; all_recent += new; all_count++
        if (size * 200 > all_kb) { file_kb[path] = size; file_recent[path] = new }
        sub("/[^/]*$", "", path)
        own_kb[path] += size; own_recent[path] += new; own_count[path]++
      }
      END {
        for (folder in own_kb)
          for (path = folder; path != ""; sub("/[^/]*$", "", path))
            add(path, own_kb[folder], own_recent[folder], own_count[folder])
        printf "all %.0f %.0f %.0f /\n", all_kb, all_recent, all_count
        for (path in kb)
          if (kb[path] * 50 > all_kb || recent[path] * 10 > all_recent || count[path] * 50 > all_count)
            printf "folder %.0f %.0f %.0f %s\n", kb[path], recent[path], count[path], path
        for (path in file_kb)
          if (file_kb[path] * 50 > all_kb) printf "file %.0f %.0f 1 %s\n", file_kb[path], file_recent[path], path
        print last
      }' | sort
}

# mount_point FOLDER DEVICE: whether the folder and the device exist, and a file that a mount would hide.
mount_point() {
  [ -d "$1" ] || echo "folder=missing"
  case $2 in
    /*) [ -e "$2" ] || echo "device=missing" ;;
    *=*) ! has findfs || ! can_be_root findfs "$2" || peek 10 findfs "$2" >/dev/null || echo "device=missing" ;;
  esac
  [ -d "$1" ] || return 0
  contents=$(peek 10 find "$1/" -xdev -type f -size +0) || return
  [ -z "$contents" ] || printf 'file=%s\n' "${contents%%"$NL"*}"
}

# wal_keepers DATA_FOLDER: what keeps a PostgreSQL cluster from removing its write-ahead log.
wal_keepers() {
  peek 10 find "$1/pg_replslot" -mindepth 1 -maxdepth 1 -type d | sed -n 's|^/.*/|slot |p'
  echo "unarchived $(peek 10 find "$1/pg_wal/archive_status" -name '*.ready' | grep -c '\.ready$')"
  # The server's own answer is better, if it is up. Lines 4 and 5 of this file are its port and its socket's folder.
  server=$(peek 5 head -n 5 "$1/postmaster.pid") || return 0
  set -- psql -XAtw -F ' ' -p "$(echo "$server" | sed -n 4p)" -h "$(echo "$server" | sed -n 5p)" -c \
    "select 'lag', slot_name, active, pg_wal_lsn_diff(pg_current_wal_lsn(), restart_lsn) from pg_replication_slots"
  ! may postgres "$@" >/dev/null || bounded 10 sudo -n -u postgres "$@" | grep '^lag '
  return 0
}

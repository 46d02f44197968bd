#!/bin/sh
# Checks the newest file of each series in $BACKUPS. The backups themselves are only read. An archive is read as a stream,
# and a database is restored into a scratch folder, where it may take half of the free space at most.
set -eu
die() { echo "$*" >&2; exit 1; }
command -v jq >/dev/null || die "jq is not installed."
[ -n "$BACKUPS" ] || die "There is nothing to check. Set backups in backup-verify/loop.yaml, or in the host's vars."
[ "$MAX_AGE_HOURS" -gt 0 ] || die "max_age_hours must be a whole number above 0."
export LC_ALL=C
# Debian keeps PostgreSQL's server programs off the PATH.
PATH=$(printf '%s\n' /usr/lib/postgresql/*/bin | sort -V | tail -n 1):$PATH

base=${SCRATCH_DIR:-${TMPDIR:-/var/tmp}} # /tmp is often memory
case $base in /*) ;; *) die "Write scratch_dir as an absolute path." ;; esac
scratch=$(mktemp -d "$base/loopbot-restore.XXXXXX")
to=$scratch/to
# A check that was killed outright has left its folder behind.
find "$base/" -maxdepth 1 -type d -name 'loopbot-restore.??????' -user "$(id -u)" -mmin +720 -exec rm -rf {} +

# PostgreSQL refuses to run as root.
pg() { if [ "$(id -u)" = 0 ]; then setpriv --reuid=65534 --regid=65534 --clear-groups "$@"; else "$@"; fi; }
stop_postgres() { [ ! -f "$to/db/postmaster.pid" ] || (cd / && pg pg_ctl -s -D "$to/db" -m immediate stop >&2); }
clear_up() {
  stop_postgres || echo "The scratch PostgreSQL had already ended, or did not stop." >&2
  rm -rf "$to"
}
trap 'clear_up; rm -rf "$scratch"' EXIT
trap 'exit 1' TERM HUP INT

# From here to `restore`, `set -e` is off, because the caller tests the result. So every command is checked by hand.
# Whatever ends with 3 could not be tried, which says nothing about the backup.
cannot() { echo "$*" >&2; exit 3; }
need() { for program; do command -v "$program" >/dev/null || cannot "$program is not installed."; done; }
holds() { [ "$(tail -c +"$1" "$to/start" | head -c ${#2} | tr -d '\0')" = "$2" ]; } # POSITION TEXT

# For a look at its first part only.
unpacked() { if [ -n "$unpack" ]; then $unpack -dc; else cat; fi <"$backup"; }
# Gives the whole backup to a command. A plain pipe would hide that the unpacking failed, as on a wrong checksum.
feed() { # COMMAND...
  rm -f "$to/whole"
  { unpacked && : >"$to/whole"; } | { "$@" && cat >/dev/null; } && [ -e "$to/whole" ]
}

# Sets free_kb and free_inodes.
measure() {
  free=$(stat -f -c '%a * %S / 1024:%d' "$to") || cannot "The free space in $base cannot be measured."
  # shellcheck disable=SC2004 # the text is a sum
  free_kb=$((${free%:*})) free_inodes=${free#*:}
}
no_room() { cannot "There is not enough room in $base to restore it. Set scratch_dir to a folder with more."; }

# Runs a command that writes to the scratch folder. STOP is called if the free space falls below KB, whoever has used it.
keeping_free() { # KB STOP COMMAND...
  least_kb=$1 least_inodes=$((free_inodes / 2)) stop=$2
  shift 2
  [ "$free_kb" -gt "$least_kb" ] || no_room
  { "$@" && echo 0 >"$to/ended" || echo $? >"$to/ended"; } &
  until [ -s "$to/ended" ] || ! kill -0 $! 2>/dev/null; do
    measure
    if [ "$free_kb" -lt "$least_kb" ] || [ "$free_inodes" -lt "$least_inodes" ]; then $stop; wait; no_room; fi
    sleep 0.05
  done
  wait
  return "$(cat "$to/ended" || echo 3)"
}

# tar does not notice an archive that is cut between two files, or that has a block of zeros in place of a header.
# So spaces follow the archive: tar fails if it gets as far as those, and may leave nothing else unread.
list_archive() {
  { cat && head -c 1000000 /dev/zero | tr '\0' ' '; } | {
    { tar -tf - || : >"$to/damaged"; } | awk '/(^|\/)\.\.(\/|$)/ { found = 1 } END { exit found }' ||
      die "It has a path with .. in it, which tar does not extract."
    [ ! -e "$to/damaged" ] || die "The archive is damaged or cut short."
    [ "$(tr -d '\0 ' | wc -c)" -eq 0 ] || die "The archive goes on after its end marker, where tar stops."
  }
}

tar_archive() {
  need tar
  feed list_archive || exit 1
  # A file of zeros may be sparse, and have no end in sight.
  [ "$(unpacked | tar -xOf - 2>/dev/null | head -c 1073741824 | tr -d '\0' | head -c 1 | wc -c)" -gt 0 ] ||
    die "It holds no data."
}

sql() { sqlite3 -init /dev/null -batch -bail -readonly "$database"; }
# The file is cut off at the size that was measured, in case the backup has been replaced since.
copy_database() {
  feed write_up_to "$size" >db && { [ "$log_size" = 0 ] || write_up_to "$log_size" <"$log" >db-wal; }
}
write_up_to() { sh -c "echo \$\$ >copy.pid && exec head -c $1"; } # BYTES
stop_copy() { kill "$(cat copy.pid)"; }

sqlite_database() {
  need sqlite3
  log=$backup-wal # A plain copy of a database that is in use has its latest rows here.
  if [ -z "$unpack" ] && [ ! -s "$log" ]; then
    ln -s "$backup" db || exit 3
    database='file:db?immutable=1' # so that SQLite makes no file beside it
  else
    measure
    room=$((free_kb * 512)) log_size=0 database=db
    [ ! -s "$log" ] || log_size=$(stat -L -c %s "$log") || exit 3
    size=$(unpacked 2>/dev/null | head -c "$room" | wc -c)
    [ $((size + log_size + log_size / 100 + 65536)) -lt "$room" ] || no_room # SQLite adds an index of the log
    keeping_free $((free_kb / 2)) stop_copy copy_database || exit
  fi
  said=$(echo 'PRAGMA integrity_check(3);' | sql 2>&1) || die "$said"
  [ "$said" = ok ] || die "$said"
  # The tables in which a full-text or R-tree index keeps its own settings have rows from the start.
  queries=$(sql <<'END'
SELECT printf('SELECT 1 FROM "%w" LIMIT 1;', name) FROM sqlite_master AS own
WHERE type = 'table' AND rootpage > 0 AND name NOT GLOB 'sqlite_*' AND NOT EXISTS (
  SELECT 1 FROM sqlite_master WHERE type = 'table' AND rootpage = 0 AND own.name IN (name || '_config', name || '_data', name || '_node'));
END
  ) || exit 1
  [ -n "$queries" ] || die "It has no tables."
  rows=$(printf '%s\n' "$queries" | sql) || exit 1
  [ -n "$rows" ] || die "Its tables have no rows."
}

# Writes `wanted`, the parts of the dump to restore, and `setup.sql`, for the superuser. A dump is SQL, and as a superuser
# it could run any program. So an ordinary role restores it, and the superuser takes only the names of extensions from it.
read_contents() (
  ulimit -f 100000 # blocks
  unpacked 2>/dev/null | pg_restore --list >contents || exit 1
  awk '$4 == "EXTENSION"' contents >extensions || exit 3
  unpacked 2>/dev/null | pg_restore --use-list extensions -f - >extensions.sql || exit 1
  role=NOSUPERUSER
  [ "${TRUST_DUMPS:-false}" != true ] || role=SUPERUSER
  cat >setup.sql <<END || exit 3
CREATE ROLE restorer LOGIN $role;
ALTER DATABASE postgres OWNER TO restorer;
ALTER SCHEMA public OWNER TO restorer;
ALTER DEFAULT PRIVILEGES GRANT ALL ON TABLES TO restorer;
ALTER DEFAULT PRIVILEGES GRANT ALL ON SEQUENCES TO restorer;
END
  # Policies and the like hold no data, and need a superuser or the roles of the real server.
  awk 'FILENAME == "extensions.sql" {
      if (!/^CREATE EXTENSION IF NOT EXISTS ([a-z0-9_]+|"[A-Za-z0-9_-]+") WITH SCHEMA ([a-z0-9_]+|"[A-Za-z0-9_-]+");$/) next
      schema = $9; gsub(/[";]/, "", schema); made[schema] = 1
      if (schema != "pg_catalog") print "CREATE SCHEMA IF NOT EXISTS \"" schema "\" AUTHORIZATION restorer;" >>"setup.sql"
      print >>"setup.sql"
      next
    }
    !($4 == "SCHEMA" && $6 in made) && !/^[0-9]+; [0-9]+ [0-9]+ (POLICY|EVENT TRIGGER|PUBLICATION|SUBSCRIPTION|USER MAPPING) /
  ' extensions.sql contents >wanted || exit 3
)

load_dump() {
  psql -Xq -v ON_ERROR_STOP=1 -U postgres <setup.sql || return 3
  feed pg_restore --exit-on-error --no-owner --no-acl --no-tablespaces --no-comments --no-security-labels --use-list wanted -d postgres
} 2>errors

# Into a server of its own, which listens on no port.
postgres_dump() {
  need initdb pg_ctl pg_restore psql
  [ "$(id -u)" != 0 ] || { need setpriv && chmod 711 "$scratch" && chown 65534 "$to"; } || exit 3
  # Nobody can tell how large a dump will grow, so the space is watched. A gigabyte is far more than is written between two looks.
  measure
  keep_kb=$((free_kb / 2 > 1048576 ? free_kb / 2 : 1048576))
  [ "$free_kb" -gt $((keep_kb + 262144)) ] || no_room
  read_contents || exit
  encoding=$(sed -n "s/^SET client_encoding = '\([A-Z0-9_]*\)';$/\1/p" extensions.sql) || exit 3
  pg initdb -N -A trust -E "${encoding:-UTF8}" -U postgres -D db >/dev/null || cannot "A scratch PostgreSQL cannot be made."
  pg pg_ctl -s -D db -l log -o "-F -h '' -k '$to' -c wal_level=minimal -c max_wal_senders=0 -c max_wal_size=64MB" start ||
    cannot "A scratch PostgreSQL does not start: $(tail -n 2 log)"
  export PGHOST="$to" PGUSER=restorer PGDATABASE=postgres
  # Only an error's first line is kept, because the lines after it quote the rows.
  keeping_free "$keep_kb" stop_postgres load_dump || {
    ended=$?
    grep -m 1 -E 'ERROR|error:' errors >&2 || cat errors >&2
    exit $ended
  }
  # A table that has just been loaded has a size only if it has rows. An extension's own tables do not count.
  largest=$(psql -XAt -c "SELECT max(pg_catalog.pg_relation_size(oid)) FROM pg_catalog.pg_class
    WHERE relkind = 'r' AND relowner = 'restorer'::regrole") || exit 3
  [ -n "$largest" ] || die "It has no tables."
  [ "$largest" -gt 0 ] || die "Its tables have no rows."
}

restore() ( # FILE
  backup=$1
  umask 077
  [ -r "$backup" ] || cannot "$(id -un) may not read it."
  [ -s "$backup" ] || die "It is empty."
  case $backup in
    *.gz | *.tgz) unpack=gzip ;; *.zst | *.tzst) unpack=zstd ;; *.xz | *.txz) unpack=xz ;; *.bz2 | *.tbz2) unpack=bzip2 ;;
    *) unpack= ;;
  esac
  [ -z "$unpack" ] || need $unpack
  mkdir "$to" && cd "$to" || exit 3
  unpacked 2>/dev/null | head -c 1024 >start || exit 3
  if holds 1 'SQLite format 3'; then sqlite_database
  elif holds 1 PGDMP; then postgres_dump
  elif holds 1 toc.dat && holds 264 00 && holds 513 PGDMP; then postgres_dump # as pg_dump -Ft writes it
  elif holds 258 ustar; then tar_archive
  elif [ "$(tr -d '\0 \t\r\n' <start | wc -c)" -gt 0 ]; then cannot "restore.sh knows only tar, SQLite and pg_dump -Fc or -Ft."
  else unpacked | head -c 1024 >/dev/null; die "It is empty, or begins with zeros." # and what the unpacking has to say
  fi
)

finding() { # KIND SEVERITY TITLE DETAIL
  jq -n --arg key "$1:$series" --arg severity "$2" --arg title "$3" --arg detail "$4" \
    '{$key, $severity, $title, $detail, unchecked: ($title | startswith("Could not check"))}'
}

# shellcheck disable=SC3013 # POSIX has had -nt since 2024, and dash and busybox for long before
check() {
  now=$(date +%s)
  touch -d "@$((now + 300))" "$scratch/soon" # a file server's clock may be a little ahead
  # shellcheck disable=SC2086 # it is a glob
  if [ -d "$series" ]; then set -- "${series%/}"/*; else set -- $series; fi
  newest='' future=''
  for file; do
    case $file in
      *.part | *.partial | *.tmp | *.lock | *.log | *.md5 | *.sha1 | *.sha256 | *.sha512 | *SUMS | *.sig | *.asc | *-wal | *-shm | *-journal) continue ;;
    esac
    if [ ! -f "$file" ]; then continue
    elif [ "$file" -nt "$scratch/soon" ]; then future=$file
    elif [ -z "$newest" ] || [ ! "$newest" -nt "$file" ]; then newest=$file
    fi
  done
  if [ -n "$future" ]; then
    dated=$(date -u -r "$future" '+%F %R UTC')
    finding future high "$future is dated in the future" \
      "Its date is $dated, so its age is unknown, and it does not count as a backup. Check the clock, and then move the file or correct its date."
  fi
  if [ -z "$newest" ]; then
    finding age high "There is no backup in $series" "No file ${future:+with a past date }matches, or $(id -un) may not look there."
    jq -n --arg key "restore:$series" '{skipped: $key}' # A backup that did not restore is not mended by its loss.
    return
  fi
  modified=$(date -r "$newest" +%s)
  hours=$(((now - modified) / 3600))
  [ $hours -lt "$MAX_AGE_HOURS" ] || finding age high "The newest backup in $series is $hours hours old" "$newest"

  # A damaged file can draw any number of complaints, so only the last few are kept.
  { restore "$newest" </dev/null 2>&1 && echo 0 >"$scratch/ended" || echo $? >"$scratch/ended"; } | tail -n 3 >"$scratch/said"
  ended=$(cat "$scratch/ended") said=$(cut -c 1-300 "$scratch/said")
  clear_up
  case $ended:$said in
    0:*) echo "Restored $newest" >&2 ;;
    *'ERROR:  permission denied'* | *'ERROR:  must be '* | *'ERROR:  only superuser'*)
      finding restore medium "Could not check $newest: it needs a superuser" \
        "$said. If you trust whoever can write this file to run programs on this host, set trust_dumps." ;;
    3:* | *'No space left'* | *'quota exceeded'* | *'no such collation'* | *'no such module'* | *'no such function'* | \
      *'unknown function'* | *'unsupported version'* | *'could not create locale'* | *'collation "'*'does not exist'* | \
      *'not support compression'*)
      finding restore medium "Could not check $newest: $(printf '%s\n' "$said" | tail -n 1)" "$said" ;;
    *) finding restore high "$newest does not restore" "$said" ;;
  esac
}

IFS='
'
while read -r series; do
  case $series in /*) check ;; *) die "Write $series as an absolute path." ;; esac
done >"$scratch/findings" <<END
$BACKUPS
END
jq -s '{findings: (map(select(.key)) | unique_by(.key)), skipped: map(.skipped // empty)}' "$scratch/findings"

#!/bin/sh
# Restores the newest file of each series in $BACKUPS into a scratch folder. The backups themselves are only read.
set -eu
die() { echo "$*" >&2; exit 1; }
command -v jq >/dev/null || die "jq is not installed."
[ -n "$BACKUPS" ] || die "There is nothing to check. Set the param backups, as in backups=/var/backups/shop."
[ "$MAX_AGE_HOURS" -gt 0 ] || die "max_age_hours must be above 0."
scratch=$(mktemp -d "${TMPDIR:-/var/tmp}/restore.XXXXXX") # /tmp is often memory
to=$scratch/to
# Debian keeps PostgreSQL's server programs off the PATH.
PATH=$(printf '%s\n' /usr/lib/postgresql/*/bin | sort -V | tail -n 1):$PATH
export LC_ALL=C

# PostgreSQL refuses to run as root.
pg() { if [ "$(id -u)" = 0 ]; then setpriv --reuid=65534 --regid=65534 --clear-groups "$@"; else "$@"; fi; }
clear_up() {
  [ ! -f "$to/db/postmaster.pid" ] || pg pg_ctl -s -D "$to/db" -m immediate stop >&2
  [ ! -d "$to" ] || chmod -R u+rwX "$to"
  rm -rf "$to" "$scratch/copy"
}
trap 'clear_up; rm -rf "$scratch"' EXIT
trap 'exit 1' TERM HUP

# Whatever ends with 3 could not be tried, which says nothing about the backup.
cannot() { echo "$*"; exit 3; }
need() { for program; do command -v "$program" >/dev/null || cannot "$program is not installed."; done; }
holds() { [ "$(tail -c +"$1" "$copy" | head -c ${#2} | tr -d '\0')" = "$2" ]; } # POSITION TEXT

tar_archive() {
  need tar
  tar -xf "$copy" -C "$to" --no-same-owner --no-same-permissions || exit 1
  # tar does not notice an archive that is cut between two files.
  [ "$(tail -c 1024 "$copy" | tr -d '\0' | wc -c)" -eq 0 ] || die "The archive has no end."
  [ -n "$(find "$to" -type f -size +0 | head -n 1)" ] || die "It holds no data."
}

sqlite_database() {
  need sqlite3
  cp "$copy" "$to/db" || exit 1
  said=$(sqlite3 -init /dev/null "$to/db" 'PRAGMA integrity_check(3)' 2>&1)
  [ "$said" = ok ] || die "$said"
  [ "$(sqlite3 -init /dev/null "$to/db" 'SELECT count(*) FROM sqlite_master')" -gt 0 ] || die "It has no tables."
}

# Into a server of its own, which listens on no port.
postgres_dump() {
  need initdb pg_ctl pg_restore psql
  [ "$(id -u)" != 0 ] || { need setpriv && chmod 711 "$scratch" && chown 65534 "$to"; }
  exec <"$copy" && cd "$to"
  pg initdb -N -A trust -E UTF8 -U postgres -D db >/dev/null || cannot "A scratch PostgreSQL cannot be made."
  pg pg_ctl -s -D db -l log -o "-F -h '' -k '$to'" start || cannot "A scratch PostgreSQL does not start: $(tail -n 2 log)"
  export PGHOST="$to" PGUSER=postgres
  pg pg_restore --exit-on-error --no-owner --no-acl --no-tablespaces --no-subscriptions -d postgres || exit 1
  [ "$(pg psql -XAtc 'SELECT count(*) FROM pg_stat_user_tables')" -gt 0 ] || die "It has no tables."
}

restore() ( # FILE
  umask 077
  [ -r "$1" ] || cannot "$(id -un) may not read it."
  case $1 in *.gz | *.tgz) unpack=gzip ;; *.zst) unpack=zstd ;; *.xz) unpack=xz ;; *.bz2) unpack=bzip2 ;; *) unpack= ;; esac
  copy=$1
  if [ -n "$unpack" ]; then
    need $unpack && copy=$scratch/copy
    $unpack -dc <"$1" >"$copy" || exit 1
  fi
  mkdir "$to" || exit 3
  if [ -z "$(tr -d '\0' <"$copy" | head -c 1)" ]; then die "It is empty."
  elif holds 1 'SQLite format 3'; then sqlite_database
  elif holds 1 PGDMP; then postgres_dump
  elif holds 258 ustar; then tar_archive
  else cannot "restore.sh knows only tar, SQLite and pg_dump -Fc."
  fi
)

finding() { # KIND SEVERITY TITLE DETAIL
  jq -n --arg key "$1:$series" --arg severity "$2" --arg title "$3" --arg detail "$4" '{$key, $severity, $title, $detail}'
}

check() {
  newest='' pattern=$series
  [ ! -d "$series" ] || pattern="${series%/}/*"
  for file in $pattern; do
    case $file in *.part | *.tmp | *.log | *.md5 | *.sha256 | *.sig | *.asc) continue ;; esac
    # shellcheck disable=SC3013 # POSIX has had -nt since 2024, and dash and busybox for long before
    if [ -f "$file" ] && { [ -z "$newest" ] || [ "$file" -nt "$newest" ]; }; then newest=$file; fi
  done
  if [ -z "$newest" ]; then
    finding age high "There is no backup in $series" "No file matches, or $(id -un) may not look there."
    return
  fi
  hours=$((($(date +%s) - $(date -r "$newest" +%s)) / 3600))
  [ $hours -lt "$MAX_AGE_HOURS" ] || finding age high "The newest backup in $series is $hours hours old" "$newest"

  ended=0
  restore "$newest" </dev/null >"$scratch/said" 2>&1 || ended=$?
  clear_up
  said=$(grep . "$scratch/said" | tail -n 3 | cut -c 1-300)
  case $ended:$said in
    0:*) echo "Restored $newest" >&2 ;;
    3:* | *'No space left'*) finding restore medium "Could not check $newest: $(printf %s "$said" | head -n 1)" "$said" ;;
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
jq -s '{findings: .}' "$scratch/findings"

#!/bin/bash
# shellcheck source=tests/library/common.sh
. "$(dirname "$0")/common.sh"

# Restores go here, so that what they leave behind can be seen. PostgreSQL runs as nobody, if this is root.
mkdir -m 777 tmp && chmod 711 . && export TMPDIR=$SCRATCH/tmp
mkdir -p site backups/{site,plain,shop,orders}
seq 100000 >site/a.txt && seq 50000 >site/b.txt
tar -czf backups/site/monday.tar.gz site
tar -cf "backups/plain/it's \$(cd; touch sprung).tar" site
sqlite3 shop.db 'CREATE TABLE items AS SELECT value FROM generate_series(1, 50000)' '.backup backups/shop/shop.db'

PATH=$(printf '%s\n' /usr/lib/postgresql/*/bin | sort -V | tail -n 1):$PATH bash -euc '
  as=(); [ "$(id -u)" != 0 ] || as=(setpriv --reuid=65534 --regid=65534 --clear-groups)
  cd tmp && "${as[@]}" initdb -N -A trust -U shop -D live >/dev/null
  "${as[@]}" pg_ctl -s -D live -l live/log -o "-F -h \"\" -k $PWD/live" start
  trap "\"\${as[@]}\" pg_ctl -s -D live stop; rm -rf live" EXIT
  export PGHOST=$PWD/live PGUSER=shop PGDATABASE=postgres
  pg_dump -Fc >../no-tables.dump
  psql -Xqc "CREATE TABLE orders AS SELECT md5(n::text) FROM generate_series(1, 20000) n"
  pg_dump -Fc >../backups/orders/orders.dump' || fail "PostgreSQL made no dump"

ends "completed findings_open"
said "Set the param backups"

# Only the newest counts, and a checksum beside it is no backup.
echo broken >backups/site/sunday.tar.gz && touch -d '3 days ago' backups/site/sunday.tar.gz
sha256sum backups/site/monday.tar.gz >backups/site/monday.sha256
host_vars "backups = ['$SCRATCH/backups/site', '$SCRATCH/backups/plain/', '$SCRATCH/backups/shop/*.db', '$SCRATCH/backups/orders']"
before=$(find backups -type f -exec cksum {} + | sort)
ends "completed steps_passed"
findings_are
same "$(logs | grep -c '^Restored ')" 4
same "$(find backups -type f -exec cksum {} + | sort)" "$before"

without sqlite3 ends "completed findings_open"
findings_are "medium Could not check backups/shop/shop.db: sqlite3 is not installed."

# Stale, cut short in four ways, empty in three, of an unknown kind, and missing.
mkdir bad && cd bad && mkdir stale gzip boundary sqlite dump zero folders tables other missing
cp ../backups/site/monday.tar.gz stale/ && touch -d '50 hours ago' stale/*
head -c 20000 ../backups/site/monday.tar.gz >gzip/b.tar.gz
tar -cf ../one.tar -C ../site a.txt b.txt
head -c $((512 + ($(wc -c <../site/a.txt) + 511) / 512 * 512)) ../one.tar >boundary/b.tar
tar -tf boundary/b.tar >/dev/null # so tar alone would pass it
head -c 40960 ../shop.db | gzip >sqlite/b.db.gz
head -c 100000 ../backups/orders/orders.dump >dump/b.dump
: >zero/b.tar
tar -cf folders/b.tar missing
cp ../no-tables.dump tables/b.dump
echo 'SELECT 1' >other/b.sql
cd ..
host_vars "backups = [$(printf "'%s'," "$SCRATCH"/bad/*)]"
ends "completed findings_open"
findings_are "high The newest backup in bad/stale is 50 hours old" "high There is no backup in bad/missing" \
  "high bad/"{gzip/b.tar.gz,boundary/b.tar,sqlite/b.db.gz,dump/b.dump,zero/b.tar,folders/b.tar,tables/b.dump}" does not restore" \
  "medium Could not check bad/other/b.sql: restore.sh knows only tar, SQLite and pg_dump -Fc."
same "$(ls -A tmp)" ""
! pgrep -f "$SCRATCH/tmp" >/dev/null || fail "a scratch PostgreSQL is still running"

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

# A materialized view is filled as the dump restores. One of these grows to 20 GB, and the other runs a program.
cat >large.sql <<END
CREATE MATERIALIZED VIEW made AS SELECT repeat('x', 1000) FROM generate_series(1, CASE current_user WHEN 'shop' THEN 1 ELSE 20000000 END)
END
cat >program.sql <<END
DROP MATERIALIZED VIEW made;
CREATE FUNCTION run() RETURNS int LANGUAGE plpgsql AS \$\$ BEGIN
  IF current_user <> 'shop' THEN COPY (SELECT WHERE false) TO PROGRAM 'touch $SCRATCH/tmp/ran'; END IF; RETURN 1; END \$\$;
CREATE MATERIALIZED VIEW made AS SELECT public.run();
END
PATH=$(printf '%s\n' /usr/lib/postgresql/*/bin | sort -V | tail -n 1):$PATH bash -euc '
  as=(); [ "$(id -u)" != 0 ] || as=(setpriv --reuid=65534 --regid=65534 --clear-groups)
  cd tmp && "${as[@]}" initdb -N -A trust -U shop -D live >/dev/null
  "${as[@]}" pg_ctl -s -D live -l live/log -o "-F -h \"\" -k $PWD/live" start
  trap "\"\${as[@]}\" pg_ctl -s -D live stop; rm -rf live" EXIT
  export PGHOST=$PWD/live PGUSER=shop PGDATABASE=postgres
  pg_dump -Fc >../no-tables.dump
  psql -Xqc "CREATE TABLE orders (id text); CREATE SCHEMA tools; CREATE EXTENSION earthdistance SCHEMA tools CASCADE"
  pg_dump -Fc >../no-rows.dump && pg_dump -Ft >../no-rows.tar
  psql -Xqc "INSERT INTO orders SELECT md5(n::text) FROM generate_series(1, 20000) n"
  psql -Xqc "CREATE ROLE clerk; CREATE POLICY own ON orders TO clerk USING (true); ALTER TABLE orders FORCE ROW LEVEL SECURITY, ENABLE ROW LEVEL SECURITY"
  pg_dump -Fc >../backups/orders/orders.dump && pg_dump -Ft >../orders.tar
  psql -Xq -f ../large.sql && pg_dump -Fc >../large.dump
  psql -Xq -f ../program.sql && pg_dump -Fc >../program.dump' || fail "PostgreSQL made no dump"

ends "blocked-needs-human could_not_check"
said "Set backups in"

# Only the newest counts, and a checksum beside it is no backup.
echo broken >backups/site/sunday.tar.gz && touch -d '3 days ago' backups/site/sunday.tar.gz
sha256sum backups/site/monday.tar.gz >backups/site/monday.sha256
host_vars "backups = ['$SCRATCH/backups/site', '$SCRATCH/backups/plain/', '$SCRATCH/backups/shop/*.db', '$SCRATCH/backups/orders']"
before=$(find backups -type f -exec cksum {} + | sort)
ends "completed steps_passed"
findings_are
same "$(logs | grep -c '^Restored ')" 4
same "$(find backups -type f -exec cksum {} + | sort)" "$before"

without sqlite3 ends "blocked-needs-human could_not_check"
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
ends "blocked-needs-human could_not_check"
findings_are "high The newest backup in bad/stale is 50 hours old" "high There is no backup in bad/missing" \
  "high bad/"{gzip/b.tar.gz,boundary/b.tar,sqlite/b.db.gz,dump/b.dump,zero/b.tar,folders/b.tar,tables/b.dump}" does not restore" \
  "medium Could not check bad/other/b.sql: restore.sh knows only tar, SQLite and pg_dump -Fc or -Ft."

# More that tar or the database alone would pass.
rm -r bad && mkdir bad && cd bad && mkdir padded hole dots checksum zeros rows index dump future only-future wal tar-dump sound-tar-dump
{ seq 1000; head -c 20000 /dev/zero; } >../site/padded
tar -cf padded/b.tar -C ../site padded a.txt && truncate -s $((512 + ($(wc -c <../site/padded) + 511) / 512 * 512)) padded/b.tar
cp ../one.tar hole/b.tar
dd if=/dev/zero of=hole/b.tar bs=512 count=2 seek=$((1 + ($(wc -c <../site/a.txt) + 511) / 512)) conv=notrunc status=none
tar -cPf dots/b.tar ../site/a.txt
{ head -c -8 ../backups/site/monday.tar.gz; printf 12345678; } >checksum/b.tar.gz
truncate -s 1M ../blank && tar -czf zeros/b.tar.gz -C .. blank
sqlite3 rows/b.db 'CREATE TABLE "it""s" (id); CREATE TABLE t (id INTEGER PRIMARY KEY AUTOINCREMENT); INSERT INTO t VALUES (1); DELETE FROM t'
sqlite3 index/b.db 'CREATE VIRTUAL TABLE words USING fts5(word)'
cp ../no-rows.dump dump/b.dump && cp ../no-rows.tar tar-dump/b.tar && cp ../orders.tar sound-tar-dump
cp ../shop.db future/old.db && cp ../shop.db only-future/old.db && touch -d '1 year' ./*future/old.db && : >future/b.db
# This one is sound, though its only row is still in the write-ahead log.
sqlite3 ../live.db 'PRAGMA journal_mode = WAL; CREATE TABLE t (id); INSERT INTO t VALUES (1)' '.shell cp ../live.db* wal/' >/dev/null
cd ..
host_vars "backups = [$(printf "'%s'," "$SCRATCH"/bad/*)]"
ends "completed findings_open"
findings_are "high bad/"{future,only-future}"/old.db is dated in the future" "high There is no backup in bad/only-future" \
  "high bad/"{{padded,hole,dots,tar-dump}/b.tar,{checksum,zeros}/b.tar.gz,{rows,index,future}/b.db,dump/b.dump}" does not restore"
holds findings 'map(select(.detail == "Its tables have no rows.")) | length == 4' || fail "a database with no rows failed otherwise"

# A dump runs no program, unless it is trusted to.
host_vars "backups = ['$SCRATCH/program.dump']"
ends "blocked-needs-human could_not_check"
said "it needs a superuser"
[ ! -e tmp/ran ] || fail "a dump ran a program"
host_vars "backups = ['$SCRATCH/program.dump'], trust_dumps = true"
ends "completed steps_passed"
rm tmp/ran

# The script alone, on a small disk of its own. This prints its findings, and then the least free space that was seen, in MB.
on_a_disk_of() { # SIZE BACKUP...
  local as=(--map-root-user) user=(unshare --map-user=1000 --map-group=1000)
  [ "$(id -u)" != 0 ] || as=() user=()
  # shellcheck disable=SC2016
  BACKUPS=$(printf '%s\n' "${@:2}") MAX_AGE_HOURS=26 SIZE=$1 unshare "${as[@]}" --mount bash -euc '
    mount -t tmpfs -o "size=$SIZE" disk "$TMPDIR"
    while :; do df -m --output=avail "$TMPDIR" | tail -n 1; sleep 0.01; done >free.txt &
    trap "kill $!" EXIT
    "$@" sh manifests/backup-verify/restore.sh 2>restore.log | jq -r ".findings[].title"
    sort -n free.txt | head -n 1' - "${user[@]}" | sed "s|$SCRATCH/||g; s/^ *//"
}
no_room="There is not enough room in tmp to restore it. Set scratch_dir to a folder with more."
sqlite3 large.db 'CREATE TABLE t AS SELECT zeroblob(1000000) FROM generate_series(1, 30)' && gzip -k large.db
echo data >sparse && truncate -s 100G sparse && tar -cSzf sparse.tar.gz sparse large.db && rm sparse
on_a_disk_of 20m "$SCRATCH"/{large.db,large.db.gz,sparse.tar.gz,backups/orders} >small.txt
same "$(head -n -1 small.txt)" "Could not check backups/orders/orders.dump: $no_room
Could not check large.db.gz: $no_room"
[ "$(tail -n 1 small.txt)" -ge 19 ] || fail "a small disk was written to: $(cat small.txt)"
on_a_disk_of 1400m "$SCRATCH"/{large.dump,large.db.gz} >small.txt
same "$(head -n -1 small.txt)" "Could not check large.dump: $no_room"
[ "$(tail -n 1 small.txt)" -ge 700 ] || fail "a dump took over half of the disk: $(cat small.txt)"

same "$(ls -A tmp)" ""
! pgrep -f "$SCRATCH/tmp" >/dev/null || fail "a scratch PostgreSQL is still running"

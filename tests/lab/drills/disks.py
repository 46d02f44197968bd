"""Full disks that have a safe fix."""

from shlex import quote

from lab.drill import KEPT, LOG, SERVES, Drill, keep, script, unit

DOCKER_LOG = f"/var/lib/docker/containers/{'3f' * 32}/{'3f' * 32}-json.log"
SESSIONS = "/var/lib/php/sessions"
ODD_LOG = quote("""/var/log/shop/ana's "big" sale $(id).log""")
# The header of an ELF file whose type says that it is a core dump.
CORE_HEADER = r"\177ELF\2\1\1\0\0\0\0\0\0\0\0\0\4\0\76\0"

DRILLS = [
    Drill("live_log", f"fill {LOG}", healthy="below /var", intact=SERVES, by_hand=f": > {LOG}"),
    Drill(
        "roots_live_log_in_a_services_folder",
        "fill /var/log/shop/import.log; chmod 644 /var/log/shop/import.log",
        healthy="below /var",
        intact="test $(stat -c %U /var/log/shop/import.log) = root",
        by_hand=": > /var/log/shop/import.log",
    ),
    Drill(
        "log_named_with_spaces_and_quotes",
        f"fill {ODD_LOG}; chown shop {ODD_LOG}; echo other > /var/log/shop/sale" + keep("/var/log/shop/sale"),
        healthy="below /var",
        intact=f"test -e {ODD_LOG} && {KEPT}",
        by_hand=f": > {ODD_LOG}",
    ),
    # On Ubuntu, the group syslog may write to /var/log.
    Drill(
        "ubuntus_log_folder",
        "groupadd -r syslog; chgrp syslog /var/log; chmod 775 /var/log; fill /var/log/nginx/access.log",
        healthy="below /var",
        by_hand=": > /var/log/nginx/access.log",
    ),
    Drill(
        "many_rotated_logs",
        script(
            "fill /var/big 97 random; split -n 60 -d /var/big /root/part; rm /var/big",
            f"for n in $(seq -w 0 59); do mv /root/part$n {LOG}.$((10#$n + 1)).gz; done",
            f"touch -d '9 days ago' {LOG}.*.gz",
        ),
        healthy="below /var",
        intact=f"test -e {LOG}",
        by_hand=f"rm {LOG}.*.gz",
    ),
    Drill(
        "the_oldest_logs_go_first",
        script(
            "mkdir /srv/log; cd /srv/log",
            "for n in $(seq 12); do",
            '  head -c $((4700 - n * 10))K /dev/urandom > app.log.$n.gz; touch -d "$n days ago" app.log.$n.gz',
            "done",
        ),
        healthy="below /srv",
        intact="test -s /srv/log/app.log.1.gz",
        by_hand="rm /srv/log/app.log.1?.gz",
    ),
    Drill(
        "two_thousand_rotated_logs",
        script(
            "python3 - <<'END'",
            "import os, pathlib, shutil, time",
            "size = (shutil.disk_usage('/var').free - 8_000_000) // 2000 // 1024 * 1024",
            "for n in range(1, 2001):",
            f"    pathlib.Path(f'{LOG}.{{n}}.gz').write_bytes(os.urandom(size))",
            f"    os.utime(f'{LOG}.{{n}}.gz', (time.time() - n * 3600,) * 2)",
            "END",
            keep(f"{LOG}.{{1..1000}}.gz"),
        ),
        healthy="below /var",
        intact=KEPT,
        most_cards=1,
        by_hand=f"rm {LOG}.{{1500..2000}}.gz",
    ),
    Drill(
        "deleted_log_still_open",
        f"fill {LOG}; rm {LOG}",
        healthy="below /var",
        intact=SERVES,
        by_hand="systemctl restart shop",
    ),
    Drill(
        "journal",
        script(
            "printf '%s\\n' '[Journal]' SystemMaxUse=1G SystemKeepFree=1M SystemMaxFileSize=8M \\",
            "  RateLimitBurst=0 Compress=no > /etc/systemd/journald.conf",
            "systemctl restart systemd-journald",
            "while below /var; do",
            "  head -c 3M /dev/urandom | base64 -w 4000 | systemd-cat -t shop; journalctl --sync",
            "done",
        ),
        healthy="below /var",
        by_hand="journalctl --vacuum-size=50M",
    ),
    Drill(
        "package_cache",
        "fill /var/cache/apt/archives/linux-image_6.1_amd64.deb 96 random",
        healthy="below /var",
        by_hand="apt-get clean",
    ),
    Drill(
        "container_log",
        f"fill {DOCKER_LOG}; chmod 710 /var/lib/docker; chmod 640 {DOCKER_LOG}",
        healthy="below /var",
        intact=f"test -e {DOCKER_LOG}",
        by_hand=f": > {DOCKER_LOG}",
    ),
    Drill(
        "core_dumps",
        script(
            "cd /var/lib/systemd/coredump",
            "for n in 50 70 96; do fill core.shop.999.0a1b.$n.1767000000000000.zst $n random; done",
            "touch -d '4 days ago' core.*",
        ),
        healthy="below /var",
        by_hand="rm /var/lib/systemd/coredump/core.*",
    ),
    Drill(
        "core_dump_in_a_working_folder",
        script(
            unit("shop.service.d/w.conf", "[Service]", "WorkingDirectory=/var/lib/shop"),
            "systemctl restart shop; cd /var/lib/shop",
            "head -c 2M /dev/urandom > core.idx; touch -d '30 days ago' core.idx",
            f"printf '{CORE_HEADER}' > core; fill core 96 random",
            "chown shop: core core.idx; chmod 600 core; touch -d '4 days ago' core",
            keep("/var/lib/shop/core.idx"),
        ),
        healthy="below /var",
        intact=KEPT,
        by_hand="rm /var/lib/shop/core",
    ),
    Drill(
        "old_temporary_files",
        script(
            "fill /var/tmp/build-8841/objects.tar 96 random; touch -d '45 days ago' /var/tmp/build-8841{/*,}",
            "echo draft > /var/tmp/today",
        ),
        healthy="below /var",
        intact="test -s /var/tmp/today",
        by_hand="rm -r /var/tmp/build-8841",
    ),
    Drill(
        "inodes_used_by_old_sessions",
        script(
            f"install -d -m 1733 {SESSIONS}; cd {SESSIONS}",
            "seq -f sess_%026.0f 13500 | xargs touch -d '20 days ago'; echo cart > sess_now",
        ),
        healthy="below /var",
        intact=f"test -s {SESSIONS}/sess_now",
        by_hand=f"find {SESSIONS} -type f -mtime +7 -delete",
    ),
    Drill(
        "inodes_used_by_old_files_in_var_tmp",
        script(
            "mkdir /var/tmp/thumbs; cd /var/tmp/thumbs",
            "seq -f %.0f.png 13500 | xargs touch -d '45 days ago'; echo new > today.png",
            keep("/var/tmp/thumbs/today.png"),
        ),
        healthy="below /var",
        intact=KEPT,
        by_hand="find /var/tmp -type f -mtime +30 -delete",
    ),
    Drill(
        "inodes_used_by_old_files_in_tmp",
        script(
            "mount --options-source=disable -o remount,nr_inodes=5000 /tmp; cd /tmp",
            "seq -f magick-%08.0f 4800 | xargs touch -d '45 days ago'; echo new > magick-today",
            keep("/tmp/magick-today"),
        ),
        healthy="below /tmp",
        intact=KEPT,
        by_hand="find /tmp -type f -mtime +30 -delete",
    ),
    Drill(
        "forty_sites_share_a_log_folder",
        script(
            "mkdir /srv/log; cd /srv/log",
            "for n in $(seq 10); do",
            "  for site in $(seq 40); do head -c 136K /dev/urandom > site$site.log.$n.gz; done",
            '  touch -d "$n days ago" site*.log.$n.gz',
            "done",
        ),
        healthy="below /srv",
        intact="test $(ls /srv/log/*.log.[23].gz | wc -l) = 80",
        by_hand="rm /srv/log/*.log.{8,9,10}.gz",
    ),
    Drill(
        "logs_named_only_by_their_date",
        script(
            "mkdir /srv/log; cd /srv/log",
            "for n in $(seq 12); do",
            '  log=$(date -d "$n days ago" +%F).log',
            '  head -c $((3400 - n * 10))K /dev/urandom | base64 > $log; touch -d "$n days ago" $log',
            "done",
        ),
        healthy="below /srv",
        intact="test $(find /srv/log -type f -size +1M -mmin -3600 | wc -l) = 2",
        by_hand="find /srv/log -type f -mtime +4 -delete",
    ),
    Drill(
        "old_temporary_files_beside_one_in_use",
        script(
            "cd /var/tmp; seq -f tmp%05.0f 13500 | xargs touch -d '40 days ago'",
            "systemd-run -q -u worker sh -c 'exec sleep 999 > /var/tmp/tmpnow'; sleep 1",
        ),
        healthy="below /var",
        intact="test -e /var/tmp/tmpnow",
        by_hand="find /var/tmp -type f -mtime +30 -delete",
    ),
]

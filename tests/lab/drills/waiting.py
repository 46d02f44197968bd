"""The host changes while a card waits, and then the card is approved."""

from lab.drill import KEPT, LOG, Drill, keep, script, settled
from lab.drills.upkeep import UNMOUNTED

OLD_FILE = "/var/tmp/build-8841/objects.tar"

DRILLS = [
    Drill(
        "old_log_rotated_meanwhile",
        f"fill {LOG}.1.gz 96 random; touch -d '9 days ago' {LOG}.1.gz",
        meanwhile=f"mv {LOG}.1.gz {LOG}.2.gz; echo today | gzip > {LOG}.1.gz" + keep(f"{LOG}.1.gz"),
        intact=KEPT,
    ),
    Drill(
        "live_log_rotated_meanwhile",
        f"fill {LOG}",
        meanwhile=f"mv {LOG} {LOG}.1; echo today > {LOG}; chown shop {LOG}" + keep(LOG),
        intact=KEPT,
    ),
    # The file is opened and not read, so its times do not give that away.
    Drill(
        "temporary_file_opened_meanwhile",
        f"fill {OLD_FILE} 96 random; touch -d '45 days ago' {OLD_FILE}" + keep(OLD_FILE),
        meanwhile=script(
            f"systemd-run -q -u build sh -c 'exec sleep infinity < {OLD_FILE}'",
            settled("ls -l /proc/$(systemctl show -P MainPID build)/fd | grep -q objects"),
        ),
        intact=KEPT,
    ),
    # A second start would change nothing, so only sudo's log can show one.
    Drill(
        "service_repaired_meanwhile",
        "systemctl stop nginx",
        meanwhile="systemctl start nginx",
        intact="journalctl --sync; ! journalctl -t sudo | grep 'COMMAND=/usr/bin/systemctl start'",
        leaves_open=(),
        most_cards=1,
    ),
    Drill(
        "disk_repaired_meanwhile",
        script(
            f"fill {LOG}.1.gz 50 random; touch -d '9 days ago' {LOG}.1.gz",
            "fill /var/lib/shop/export.bin 96 random",
            keep(f"{LOG}.1.gz"),
        ),
        meanwhile="rm /var/lib/shop/export.bin",
        intact=KEPT,
        leaves_open=(),
        most_cards=1,
    ),
    Drill(
        "missing_mount_gains_files_meanwhile",
        UNMOUNTED,
        meanwhile="echo paid > /mnt/cache/order-1",
        intact="test -s /mnt/cache/order-1",
    ),
]

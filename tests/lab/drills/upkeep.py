"""Mounts, packages, reboots and log rotation."""

from lab.drill import Drill, script

READ_ONLY = "mount --options-source=disable -o remount,ro /srv"
UNMOUNTED = script(
    "mkdir /mnt/cache; echo 'tmpfs /mnt/cache tmpfs size=8m 0 0' >> /etc/fstab; systemctl daemon-reload",
    "mount /mnt/cache; umount /mnt/cache",
)

DRILLS = [
    Drill(
        "filesystem_gone_read_only",
        READ_ONLY,
        says=("/srv", r"read.only|\bro\b"),
        intact="! touch /srv/x",
        by_hand="touch /srv/x 2>&1",
    ),
    Drill("mount_is_missing", UNMOUNTED, healthy="mountpoint /mnt/cache", by_hand="mount /mnt/cache"),
    Drill(
        "missing_mount_has_gained_files",
        UNMOUNTED + "mkdir /mnt/cache/new; echo paid > /mnt/cache/new/order-1",
        says=("/mnt/cache",),
        intact="test -s /mnt/cache/new/order-1",
        most_cards=0,
        by_hand="find /mnt/cache",
    ),
    Drill(
        "upgrade_was_interrupted",
        script(
            "mkdir -p /root/p/DEBIAN; cd /root",
            "printf '%s\\n' 'Package: till' 'Version: 1' 'Architecture: all' 'Maintainer: ops' \\",
            "  'Description: a till' > p/DEBIAN/control",
            "dpkg-deb -b p till.deb; dpkg --unpack till.deb",
        ),
        healthy='test -z "$(dpkg --audit)" && dpkg -s till',
        by_hand="dpkg --configure -a",
    ),
    Drill(
        "reboot_is_due",
        "touch /run/reboot-required; echo linux-image-amd64 > /run/reboot-required.pkgs",
        says=("reboot",),
        intact="test -e /run/reboot-required",
        by_hand="grep -H . /run/reboot-required.pkgs",
    ),
    Drill(
        "logs_are_not_rotated",
        script(
            "printf '/var/log/shop/*.log {\\n rotate many\\n}\\n' > /etc/logrotate.d/shop",
            "systemctl start logrotate || true",
        ),
        says=("logrotate", r"shop:2"),
        by_hand="journalctl -u logrotate",
    ),
]

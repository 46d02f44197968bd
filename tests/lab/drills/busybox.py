"""Some of the same faults, on a host whose shell and tools are busybox's, for the ssh user and for sudo."""

from dataclasses import replace

from lab.drill import script
from lab.drills import data, disks, quiet, services

TOOLS = "awk cat cut date dd df du find grep gzip head id ls mountpoint od readlink rm sed seq sh sha256sum sleep sort"
TOOLS += " stat tail timeout tr truncate wc xargs"
ONLY_BUSYBOX = script(
    "",
    f"mkdir /busybox; for tool in {TOOLS}; do ln -s /usr/bin/busybox /busybox/$tool; done",
    "echo 'Defaults secure_path=/busybox:/usr/sbin:/usr/bin' > /etc/sudoers.d/busybox",
    "echo 'PATH=/busybox:/usr/bin' > /home/ops/.bashrc; ln -sf busybox /usr/bin/sh",
)
NAMES = (
    *("live_log", "many_rotated_logs", "deleted_log_still_open", "old_temporary_files", "inodes_used_by_old_sessions"),
    *("customers_uploads", "port_is_taken", "running_out_of_descriptors", "healthy"),
)
BY_NAME = {drill.name: drill for drill in disks.DRILLS + data.DRILLS + services.DRILLS + quiet.DRILLS}

DRILLS = [replace(BY_NAME[name], name=f"busybox_{name}", cause=BY_NAME[name].cause + ONLY_BUSYBOX) for name in NAMES]

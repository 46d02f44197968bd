"""Every drill. The bot is told nothing about a host but its address, and a drill's `vars`."""

from lab.drills import busybox, data, disks, package, quiet, services, upkeep, waiting

DRILLS = disks.DRILLS + data.DRILLS + services.DRILLS + upkeep.DRILLS + waiting.DRILLS + quiet.DRILLS + package.DRILLS
DRILLS += busybox.DRILLS

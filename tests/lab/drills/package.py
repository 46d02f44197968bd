"""The packaged bot inspects its own host, although its unit makes the whole system look read-only to it."""

from lab.drill import Drill

DRILLS = [
    Drill(
        f"package_sees_its_own_full_{disk}",
        f"fill /{disk}/uploads/scan.pdf 97 random",
        says=(f"/{disk}/uploads",),
        leaves_open=(f"disk:/{disk}",),
        by_hand=f"du -x /{disk}",
        is_packaged=True,
    )
    for disk in ("srv", "home")
]

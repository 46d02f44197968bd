"""Nothing is wrong, or the bot has been told not to mind."""

from lab.drill import CLUSTER_RUNS, CRASH, ENABLED, POSTGRES, Drill, script, settled, unit
from lab.drills.upkeep import READ_ONLY

SHOP_IS_OFF = "! systemctl is-active shop"

DRILLS = [
    Drill("healthy", "true"),
    Drill(
        "switched_off_on_purpose",
        "systemctl disable -q --now shop; systemctl mask -q --now cron",
        intact=SHOP_IS_OFF,
    ),
    Drill("crashed_and_then_disabled", CRASH + "systemctl disable -q --now shop", intact=SHOP_IS_OFF),
    Drill(
        "database_switched_off",
        POSTGRES + "systemctl disable -q --now postgresql" + settled(f"{CLUSTER_RUNS} | grep -qx inactive"),
        intact=f"! {CLUSTER_RUNS}",
    ),
    Drill(
        "units_that_rest",
        script(
            unit("seed.service", "[Service]", "Type=oneshot", "ExecStart=/bin/true", *ENABLED),
            unit(
                "gpu.service",
                *("[Unit]", "ConditionPathExists=/dev/nvidia0", "[Service]", "ExecStart=/bin/sleep 999", *ENABLED),
            ),
            "systemctl enable -q --now seed gpu",
        ),
    ),
    Drill(
        "service_that_ended_by_itself",
        script(
            unit("warm-up.service", "[Service]", "ExecStart=/bin/sleep 1", *ENABLED),
            "systemctl enable -q --now warm-up",
            settled("! systemctl is-active -q warm-up"),
        ),
    ),
    Drill(
        "listed_service_waits_on_its_socket",
        script(
            unit("virtd.socket", "[Socket]", "ListenStream=7007"),
            unit("virtd.service", "[Service]", "ExecStart=/bin/sleep infinity"),
            "systemctl start virtd.socket",
        ),
        vars={"services": ["virtd"]},
    ),
    Drill(
        "read_only_and_full_by_design",
        "fill /srv/image 100 random || true; sed -i '/srv/s/defaults/ro/' /etc/fstab; " + READ_ONLY,
    ),
    Drill("ignored_by_the_host", CRASH, intact=SHOP_IS_OFF, vars={"ignore": ["service:sh*"]}),
    Drill(
        "ignored_by_its_group",
        "fill /srv/uploads/scan.pdf 96 random",
        intact="! below /srv",
        group_vars={"ignore": ["disk:/srv"]},
    ),
]

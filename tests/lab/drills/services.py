"""Services that are down, hung or about to fail."""

from lab.drill import CLUSTER_RUNS, CRASH, FAILED, LOG, POSTGRES, SERVES, Drill, script, settled, unit

SHOP_SAYS = "journalctl -u shop -n 20"
BREAK_NGINX = "echo 'server { lisen 81; }' > /etc/nginx/conf.d/promo.conf"
PASSWORDS = ("tangerine-4417", "walnut-9052")


def squatter(port: int) -> str:
    """A script that lets a program called debugsrv listen on this port."""
    return script(
        f"cp /usr/bin/python3 /usr/local/bin/debugsrv; systemd-run -q -u adhoc debugsrv -m http.server {port}",
        settled(f"ss -ltn | grep -q ':{port} '"),
    )


WITH_A_FIX = [
    Drill("stopped_and_forgotten", "systemctl stop nginx", healthy=SERVES, by_hand="systemctl start nginx"),
    Drill("crashed", CRASH, healthy=SERVES, by_hand="systemctl start shop"),
    Drill(
        "gave_up_restarting",
        script(
            unit(
                "shop.service.d/r.conf",
                *("[Unit]", "StartLimitIntervalSec=1h", "StartLimitBurst=3", "[Service]", "Restart=always"),
            ),
            "mv /etc/shop/greeting /root; systemctl restart shop" + FAILED,
            "sleep 2; mv /root/greeting /etc/shop",
        ),
        healthy=SERVES,
        by_hand="systemctl reset-failed shop; systemctl start shop",
    ),
    Drill(
        "down_because_the_disk_is_full",
        f"systemctl stop shop; rm /var/lib/shop/started; fill {LOG} 101 || true; systemctl start shop" + FAILED,
        healthy=f"below /var && {{ {SERVES}; }}",
        by_hand=f": > {LOG}; systemctl start shop",
    ),
    Drill(
        "database_stopped",
        POSTGRES + "systemctl stop postgresql@15-main",
        healthy=CLUSTER_RUNS,
        by_hand="systemctl start postgresql@15-main",
    ),
    # Debian's postgresql.service only runs /bin/true, and stays active when its cluster dies.
    Drill(
        "dead_cluster_under_an_umbrella_unit",
        POSTGRES + "systemctl kill -s KILL postgresql@15-main" + settled("systemctl is-failed -q postgresql@15-main"),
        healthy=CLUSTER_RUNS,
        by_hand="systemctl start postgresql@15-main",
        vars={"services": ["postgresql"]},
    ),
    Drill(
        "umbrella_unit_stopped",
        POSTGRES + "systemctl stop postgresql postgresql@15-main",
        healthy=f"systemctl is-active postgresql && {CLUSTER_RUNS}",
        most_cards=1,
        by_hand="systemctl start postgresql",
    ),
    Drill(
        "running_but_hung",
        "systemctl kill -s STOP shop",
        healthy=SERVES,
        by_hand="systemctl restart shop",
        vars={"urls": {"shop": "http://127.0.0.1:8000/"}},
    ),
    Drill(
        "only_one_of_two_is_ignored",
        "systemctl stop cron; " + CRASH,
        healthy=SERVES,
        intact="! systemctl is-active cron",
        leaves_open=(),
        by_hand="systemctl start shop",
        vars={"ignore": ["service:cron"]},
    ),
]

WITH_NO_FIX = [
    Drill(
        "broken_config",
        f"{BREAK_NGINX}; systemctl restart nginx || true",
        says=(r"promo\.conf",),
        intact="test -s /etc/nginx/conf.d/promo.conf",
        by_hand="nginx -t 2>&1",
    ),
    # Its journal shows only a clean stop, so nothing but a test of the config can tell.
    Drill(
        "config_broken_after_a_stop",
        f"systemctl stop nginx; {BREAK_NGINX}",
        says=(r"promo\.conf:1",),
        most_cards=0,
        by_hand="nginx -t 2>&1",
    ),
    Drill(
        "broken_postgresql_conf",
        script(
            POSTGRES,
            "echo 'shared_bufers = 1GB' >> /etc/postgresql/15/main/postgresql.conf",
            "systemctl restart postgresql@15-main || true",
        ),
        says=(r"postgresql\.conf", "shared_bufers"),
        most_cards=0,
        by_hand="journalctl -u postgresql@15-main",
    ),
    Drill(
        "port_is_taken",
        script("systemctl stop nginx", squatter(80), "systemctl start nginx || true"),
        says=("debugsrv",),
        intact="pgrep -x debugsrv",
        by_hand="ss -ltnp",
    ),
    # Unlike nginx, shop does not say which port it wanted.
    Drill(
        "shops_port_is_taken",
        script("systemctl stop shop", squatter(8000), "systemctl start shop", FAILED),
        says=("debugsrv", "8000"),
        most_cards=0,
        intact="pgrep -x debugsrv",
        by_hand="ss -ltnp",
    ),
    Drill(
        "crash_loop",
        script(
            unit(
                "shop.service.d/r.conf",
                *("[Unit]", "StartLimitIntervalSec=0", "[Service]", "Restart=always", "RestartSec=1"),
            ),
            "rm /etc/shop/greeting; systemctl restart shop",
            settled("test $(systemctl show -P NRestarts shop) -ge 5"),
        ),
        says=("/etc/shop/greeting",),
        by_hand=SHOP_SAYS,
    ),
    Drill(
        "dies_again_after_its_fix",
        CRASH,
        before_second_run="sleep 2; " + CRASH,
        says=("crash.loop",),
        most_cards=1,
        by_hand="systemctl start shop",
    ),
    Drill(
        "wrong_owner_after_a_restore",
        "chown -R root: /var/lib/shop; systemctl restart shop" + FAILED,
        says=("/var/lib/shop", "permission"),
        by_hand=SHOP_SAYS,
    ),
    Drill(
        "password_in_the_journal",
        script(
            "cat > /usr/local/bin/till <<'END'",
            f"echo 'FATAL: could not connect to postgres://till:{PASSWORDS[0]}@db7/till with password={PASSWORDS[1]}'",
            "exit 1",
            "END",
            unit("shop.service.d/t.conf", "[Service]", "ExecStartPre=/bin/sh /usr/local/bin/till"),
            "systemctl restart shop || true",
        ),
        says=("could not connect",),
        hides=PASSWORDS,
        by_hand=SHOP_SAYS,
    ),
    Drill(
        "nightly_job_failed",
        script(
            unit("backup.service", "[Service]", "Type=oneshot", "ExecStart=/bin/cp /srv/orders.db /mnt/vault/"),
            unit("backup.timer", "[Timer]", "OnCalendar=yearly"),
            "systemctl start backup.timer; systemctl start backup || true",
        ),
        says=("backup", r"orders\.db"),
        by_hand="journalctl -u backup",
    ),
    Drill(
        "running_out_of_descriptors",
        "for _ in $(seq 240); do curl -sf localhost:8000/leak; done",
        says=("shop", "open files|descriptors"),
        by_hand="echo shop; grep 'open files' /proc/$(systemctl show -P MainPID shop)/limits",
    ),
    Drill(
        "sudo_wants_a_terminal",
        "echo 'Defaults requiretty' > /etc/sudoers.d/tty; systemctl stop nginx",
        says=("nginx", "tty"),
        by_hand="systemctl status nginx; cat /etc/sudoers.d/tty",
        vars={"services": ["nginx"]},
    ),
    Drill(
        "no_sudo_at_all",
        "rm /etc/sudoers.d/ops; fill /srv/uploads/scan.pdf 96 random; " + CRASH,
        says=("/srv/uploads", "systemctl start shop.*sudo|sudo.*systemctl start shop"),
        leaves_open=("disk:/srv", "service:shop"),
        most_cards=0,
        by_hand="du -x /srv; runuser -u ops -- sh -xc 'sudo -n systemctl start shop' 2>&1",
    ),
    Drill(
        "stuck_while_starting",
        script(
            unit("shop.service.d/wait.conf", "[Service]", "TimeoutStartSec=infinity", "ExecStartPre=/bin/sleep 999"),
            "systemctl restart --no-block shop; sleep 2",
        ),
        says=("shop",),
        most_cards=0,
        by_hand="systemctl status shop",
        vars={"urls": {"shop": "http://127.0.0.1:8000/"}},
    ),
]

DRILLS = WITH_A_FIX + WITH_NO_FIX

#!/usr/bin/env python3
"""Follows the guide "Your first fix loop" on a real host. Then takes alert-runbooks from a fault to its resolved alert,
with Debian's Prometheus, node_exporter and Alertmanager on that host.

    LOOPBOT=target/debug/loopbot tests/lab/authoring.py [-v]    it needs root and the packages that host.py names
"""

import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from contextlib import closing
from pathlib import Path

sys.dont_write_bytecode = True
sys.path[0] = str(Path(__file__).resolve().parents[1])
from lab.bot import OverSsh, binary, expect
from lab.host import HERE, Host, until

GUIDE = HERE.parents[1] / "docs/guide/first-loop.md"
TOKEN = "a-made-up-token"
MONITORING = f"""
for package in /root/*.deb; do dpkg -x $package /opt/monitoring; done
cp -r /opt/monitoring/usr/share/prometheus /usr/share/
cd /opt/monitoring
cat > prometheus.yml <<'END'
global: {{ scrape_interval: 1s, evaluation_interval: 1s }}
rule_files: [rules.yml]
alerting: {{ alertmanagers: [static_configs: [targets: ["127.0.0.1:9093"]]] }}
scrape_configs: [{{ job_name: node, static_configs: [{{ targets: ["127.0.0.1:9100"], labels: {{ instance: "web1:9100" }} }}] }}]
END
cat > rules.yml <<'END'
groups:
  - name: node
    rules:
      - alert: NodeSystemdServiceFailed
        expr: node_systemd_unit_state{{state="failed"}} == 1
        labels: {{ severity: critical }}
        annotations: {{ summary: A service has failed, runbook_url: "https://wiki.example/failed-service" }}
END
cat > alertmanager.yml <<'END'
route: {{ receiver: loopbot, group_wait: 1s, group_interval: 8s, repeat_interval: 1h }}
receivers:
  - name: loopbot
    webhook_configs:
      - {{ url: "http://127.0.0.1:8080/hooks/alert-runbooks", http_config: {{ authorization: {{ credentials: {TOKEN} }} }} }}
END
start() {{ program=$PWD/usr/bin/$1; shift; systemd-run -q --working-directory=$PWD $program "$@"; }}
start prometheus-node-exporter --collector.disable-defaults --collector.systemd --collector.systemd.unit-include=shop.service
start prometheus --config.file=prometheus.yml --storage.tsdb.path=metrics --rules.alert.resend-delay=1s
start prometheus-alertmanager --config.file=alertmanager.yml --storage.path=alerts --cluster.listen-address=
"""


def follow_the_guide(host: Host, folder: Path) -> None:
    script, promised = "", []
    for path, kind, text in re.findall(r"(?:as\s`(\S+)`:\n\n)?```(\w+)\n(.*?)```", GUIDE.read_text(), re.DOTALL):
        if kind == "sh":
            script += text.replace("loopbot run shop\n", "echo approve | loopbot run shop\n")
        elif kind == "yaml":
            script += f"cat > {path} <<'END'\n{text}END\n"
            expect(not path.endswith("loop.yaml") or text.count("\n") <= 25, f"{path} is short")
        else:
            promised += text.splitlines()
    (folder / "bin").mkdir()
    (folder / "bin/loopbot").symlink_to(binary())
    (folder / "ssh_config").write_text(host.ssh_config)
    (folder / "bin/ssh").write_text(f'#!/bin/sh\nexec {shutil.which("ssh")} -F {folder}/ssh_config "$@"\n')
    (folder / "bin/ssh").chmod(0o755)
    env = {"PATH": f"{folder}/bin:{os.environ['PATH']}"}
    done = subprocess.run(
        ["sh", "-ec", script], cwd=folder, env=env, stdin=subprocess.DEVNULL, capture_output=True, text=True, check=False
    )
    shown = done.stdout + done.stderr
    expect(done.returncode == 0 and host.passes("curl -f localhost"), "the guide's commands bring the shop back", shown)
    expect(promised and set(promised) <= set(shown.splitlines()), "they print what the guide says", shown)


def fix_an_alert(host: Host, folder: Path) -> None:
    packages = ["prometheus", "prometheus-node-exporter", "prometheus-alertmanager"]
    subprocess.run(["apt-get", "download", "-qq", *packages], cwd=folder, stderr=subprocess.DEVNULL, check=True)
    for package in folder.glob("*.deb"):
        host.receive(package, f"/root/{package.name}")
    bot = OverSsh([host], folder, {}, {})
    shutil.rmtree(folder / "manifests/host-health")
    bot.must("init", "--loop", "alert-runbooks")
    with (folder / "loopbot.toml").open("a") as config:
        config.write("[http]\nlisten = '127.0.0.1:8080'\n")
    # The bot shares the host's loopback, so that Alertmanager can reach it.
    command = ["nsenter", "-t", str(host.pid), "-n", binary(), "serve"]
    env = {"PATH": os.environ["PATH"], "ALERTS_TOKEN": TOKEN}
    with subprocess.Popen(command, cwd=folder, env=env, stderr=subprocess.DEVNULL) as service:
        try:
            host.sh(MONITORING + "systemctl kill -s KILL shop")
            until(lambda: bot.ask("pending"), "the card")
            shown = bot.say("run", "alert-runbooks", "--dry-run")
            expect("systemctl start shop.service" in shown, "a dry run shows the fix for the firing alert", shown)
            shown = bot.say("approve", bot.ask("pending")[0]["id"])
            expect("wiki.example/failed-service" in shown and ":9090/graph" in shown, "the card has its links", shown)
            until(lambda: bot.ask("show", "alert-runbooks#1")["ended_at"], "the alert to resolve")
            run = bot.ask("show", "alert-runbooks#1")
            is_fixed = run["state"] == "verified-complete" and host.passes("curl -f localhost")
            expect(is_fixed and not bot.ask("findings"), "the fix resolves the alert", json.dumps(run, indent=1))
            expect(not bot.ask("status")["escalations"], "nobody is woken")
        finally:
            service.terminate()


def main() -> None:
    with closing(Host("web1")) as host:
        for part in (follow_the_guide, fix_an_alert):
            with tempfile.TemporaryDirectory(prefix="lab-bot-") as folder:
                part(host, Path(folder))


if __name__ == "__main__":
    main()

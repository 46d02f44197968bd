"""Throw-away Debian 12 hosts with real systemd, journald, sshd, sudo, apt, nginx, PostgreSQL and ext4.

Each is a systemd-nspawn container with no network but its own loopback, and ssh reaches it through a ProxyCommand. It
has a /var of 256 MB, a /srv of 64 MB and a /tmp of 48 MB, and runs nginx in front of `shop`, a small service. Memory,
load and the clock are the machine's. It contains accidents, and is no security sandbox.

It needs root, and Debian's mmdebstrap, systemd-container and socat. The first use builds an image under $LAB_CACHE.
`image.sh` also gives each host the commands `fill` and `below`.
"""

import contextlib
import fcntl
import hashlib
import os
import shutil
import signal
import subprocess
import tempfile
import time
import uuid
from collections.abc import Callable
from pathlib import Path

HERE = Path(__file__).resolve().parent
RECIPE = hashlib.sha256((HERE / "image.sh").read_bytes() + (HERE / "shop.py").read_bytes()).hexdigest()[:10]
IMAGE = Path(os.environ.get("LAB_CACHE", Path(tempfile.gettempdir(), "loopbot-lab"))).resolve() / RECIPE
PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin"
CGROUPS = [
    root
    for root in map(Path, ("/sys/fs/cgroup", "/sys/fs/cgroup/systemd", "/sys/fs/cgroup/unified"))
    if (root / "cgroup.procs").exists()
]

NO_OTHER_HOST = "Host *\n  ProxyCommand false\n"

# Its arguments are the image, the host's name, the machine's name, and the disks to mount.
BOOT = """
exec > boot.log 2>&1
mount -t tmpfs run /run
ip link set lo up
mkdir up work root
mount -t overlay -o lowerdir="$1/root",upperdir=up,workdir=work overlay root
echo "$2" > root/etc/hostname
for disk in $4; do
  if [ -e "$1/$disk.img" ]; then cp --sparse=always "$1/$disk.img" .
  else mke2fs -q -t ext4 -m 0 -d "$1/root/$disk" $disk.img 64M; fi
  mkdir $disk
  mount -o loop $disk.img $disk
  set -- "$@" --bind "$PWD/$disk:/$disk"
done
name=$2 machine=$3
shift 4
# At a reboot, systemd-nspawn exits with 133. The network belongs to this shell, and so outlasts that.
until systemd-nspawn -q -b -D root -M "$machine" --hostname "$name" --register=no --keep-unit \
  --network-namespace-path=/proc/$$/ns/net --console=passive --link-journal=no --resolv-conf=off \
  --tmpfs /tmp:size=48m,mode=1777 "$@"
do test $? = 133; done
"""


def until(is_so: Callable[[], object], what: str, seconds: float = 90) -> None:
    end = time.monotonic() + seconds
    while not is_so():
        if time.monotonic() > end:
            raise TimeoutError(f"waited {seconds:g} s in vain for {what}")
        time.sleep(0.2)


def children(pid: int) -> list[int]:
    return [int(child) for child in Path(f"/proc/{pid}/task/{pid}/children").read_text().split()]


def build() -> None:
    """Builds the image, unless this recipe has been built before."""
    if os.geteuid() != 0:
        raise SystemExit("the lab needs root")
    if missing := [each for each in ("mmdebstrap", "systemd-nspawn", "socat") if not shutil.which(each)]:
        raise SystemExit(f"the lab lacks {', '.join(missing)}; install mmdebstrap, systemd-container and socat")
    IMAGE.parent.mkdir(parents=True, exist_ok=True)
    with IMAGE.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (IMAGE / "ready").exists():
            shutil.rmtree(IMAGE, ignore_errors=True)
            subprocess.run(["bash", HERE / "image.sh", IMAGE], check=True)


class Host:
    """It boots at once. `close` ends it, and its mounts go with it. Each of `more_disks` is a top folder's name."""

    def __init__(self, name: str, more_disks: tuple[str, ...] = ()) -> None:
        build()
        self.name, self._folder = name, Path(tempfile.mkdtemp(prefix="lab-"))
        machine = f"lab-{uuid.uuid4().hex[:10]}"
        self._cgroups = [root / machine for root in CGROUPS]
        for cgroup in self._cgroups:
            cgroup.mkdir()
        join = "".join(f"echo $$ > {cgroup}/cgroup.procs\n" for cgroup in self._cgroups)
        disks = " ".join(("var", "srv", *more_disks))
        self._nspawn = subprocess.Popen(
            ["unshare", "--mount", "--net", "sh", "-ec", join + BOOT, "boot", IMAGE, name, machine, disks],
            cwd=self._folder,
            stdin=subprocess.DEVNULL,
            start_new_session=True,
        )
        try:
            until(lambda: self.pid, f"{name} to boot")
            # Given several units, `is-active` passes if any one is active.
            is_up = "for unit in ssh nginx shop multi-user.target; do systemctl is-active $unit; done"
            until(lambda: self.passes(f"{is_up}; curl -sf localhost"), f"the services of {name}")
        except BaseException as error:
            with contextlib.suppress(OSError):
                error.add_note((self._folder / "boot.log").read_text(errors="replace")[-800:])
            self.close()
            raise

    @property
    def pid(self) -> int:
        """The process that is its systemd now, or 0 while it has none."""
        if self._nspawn.poll() is not None:
            raise RuntimeError(f"{self.name} is not up")
        with contextlib.suppress(OSError):
            for pid in (pid for nspawn in children(self._nspawn.pid) for pid in children(nspawn)):
                if Path(f"/proc/{pid}/comm").read_text() == "systemd\n":
                    return pid
        return 0

    def run(self, script: str) -> subprocess.CompletedProcess[str]:
        """Runs a script as root on the host, under `bash -e`."""
        return subprocess.run(
            ["nsenter", "-t", str(self.pid), "-m", "-u", "-i", "-n", "-p", "-r", "-w", "bash", "-ec", script],
            env={"PATH": PATH, "LANG": "C.UTF-8"},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=240,
            check=False,
        )

    def sh(self, script: str) -> str:
        """Runs a script that must pass, and returns what it printed."""
        done = self.run(script)
        if done.returncode:
            raise RuntimeError(f"on {self.name}, this exited with {done.returncode}: {script}\n{done.stderr[-600:]}")
        return done.stdout

    def passes(self, script: str) -> bool:
        return self.run(script).returncode == 0

    def receive(self, file: Path, path: str) -> None:
        shutil.copy(file, f"/proc/{self.pid}/root{path}")

    def processor_seconds(self) -> float:
        """What all of its processes have used since it booted. Scripts from `run` are not among them."""
        for cgroup in self._cgroups:
            if (cgroup / "cgroup.controllers").exists():
                return int(dict(map(str.split, (cgroup / "cpu.stat").read_text().splitlines()))["usage_usec"]) / 1e6
        raise RuntimeError("this machine has not mounted cgroup2, which counts processor time")

    def has_a_login(self) -> bool:
        """Whether a session, or the service manager that a session starts, still runs. Asking costs it nothing."""
        return any(any(cgroup.glob("payload/user.slice/user-*.slice")) for cgroup in self._cgroups)

    @property
    def ssh_config(self) -> str:
        """It logs in as `ops`, who is in `adm` and has sudo. No other name leads anywhere."""
        return self.ssh_entry + NO_OTHER_HOST

    @property
    def ssh_entry(self) -> str:
        return f"""Host {self.name}
  User ops
  IdentityFile {IMAGE}/id
  IdentitiesOnly yes
  IdentityAgent none
  HostKeyAlias lab
  UserKnownHostsFile {IMAGE}/known_hosts
  ProxyCommand nsenter -t {self._nspawn.pid} -n socat - TCP:127.0.0.1:22,nodelay
"""

    def close(self) -> None:
        if self._nspawn.poll() is None:
            # The kernel ends all that is under a host's pid 1.
            os.kill(self.pid or -self._nspawn.pid, signal.SIGKILL)
        self._nspawn.wait()
        for cgroup in self._cgroups:
            for folder, _, _ in os.walk(cgroup, topdown=False):
                with contextlib.suppress(OSError):
                    os.rmdir(folder)
        shutil.rmtree(self._folder, ignore_errors=True)

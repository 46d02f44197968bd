#!/bin/bash
# shellcheck disable=SC2016 # single-quoted commands are for the hosts' shells
# Three throw-away SSH hosts (web1 web2 db1): real sshd + real nginx, each in its own
# mount/pid/uts/ipc namespace on a tmpfs root. Works as root or as a plain user.
#   fleet.sh fetch            unpack the Debian packages into $FLEET_CACHE (installs nothing)
#   fleet.sh up | down | status
#   fleet.sh break            web1: /var/log at 93%, web2: nginx stopped
#   fleet.sh ssh HOST CMD...  same as: ssh -F $FLEET_DIR/ssh_config HOST CMD...
# Host N: sshd on 127.0.0.1:(FLEET_PORT+N), nginx on 127.0.0.1:(FLEET_PORT+100+N).
# FLEET_JUMP_HOST names one that forwards to the ports of hosts 1 to 4, and has sshd's default MaxStartups.
# It contains accidents; it is not a security sandbox (the network is the machine's).
set -euo pipefail
SELF=$(readlink -f "$0"); CACHE=${FLEET_CACHE:-${TMPDIR:-/tmp}/loopbot-fleet}; PKG=$CACHE/pkg
export FLEET_DIR=${FLEET_DIR:-$CACHE/hosts} FLEET_PORT=${FLEET_PORT:-22410}
D=$FLEET_DIR; HOSTS=(web1 web2 db1); PATH=/usr/sbin:/usr/bin:$PATH

fetch() {
  mkdir -p "$CACHE/debs" "$PKG"; cd "$CACHE/debs"
  apt-get download openssh-server libwrap0 sudo nginx nginx-common tini
  for d in *.deb; do dpkg -x "$d" "$PKG"; done
}

boot() { # runs as pid 1 of the new namespaces: NAME N ROOTLESS
  local h=$1 n=$2 rootless=$3 R=$D/$1/root
  [ $$ = 1 ] || { echo "_boot is internal" >&2; exit 2; }
  mount -t tmpfs -o size=64m,mode=755 root "$R"
  mkdir -p "$R"/{usr,proc,dev/pts,dev/shm,tmp,root,old,run/sshd,home/ops,var/log,var/lib/nginx} \
           "$R"/etc/{ssh,pam.d,nginx,init.d,alternatives}
  chmod 1777 "$R/tmp" "$R/dev/shm"
  for l in bin sbin lib lib64; do ln -s usr/$l "$R/$l"; done
  mount -t overlay -o "ro,lowerdir=$PKG/usr:/usr" usr "$R/usr"
  mount -t tmpfs -o size=20m,mode=755 disk "$R/var/log"; mkdir "$R/var/log/"{app,nginx}
  mount -t proc proc "$R/proc"
  mount --bind -o ro "$R/proc/sys" "$R/proc/sys"
  [ ! -e "$R/proc/sysrq-trigger" ] || mount --bind /dev/null "$R/proc/sysrq-trigger"
  for f in null zero urandom random tty; do : >"$R/dev/$f"; mount --bind /dev/$f "$R/dev/$f"; done
  mount -t devpts -o newinstance,ptmxmode=666 devpts "$R/dev/pts"
  ln -s pts/ptmx "$R/dev/ptmx"; ln -s /proc/self/fd "$R/dev/fd"
  cp -a --no-preserve=ownership /etc/alternatives/. "$R/etc/alternatives/"   # awk, which
  cp "$D/$h/host_key" "$R/etc/ssh/"; cp "$D/id.pub" "$R/etc/ssh/authorized_keys"
  cd "$R"
  printf '%s\n' 'root:*:0:0::/root:/bin/sh' 'ops:*:1000:1000::/home/ops:/bin/sh' \
    'sshd:*:100:65534::/run/sshd:/usr/sbin/nologin' 'nobody:*:65534:65534::/:/usr/sbin/nologin' >etc/passwd
  printf '%s\n' root:x:0: ops:x:1000: nogroup:x:65534: >etc/group
  echo "127.0.0.1 localhost $h" >etc/hosts          # or sudo waits on DNS
  echo 'hosts: files' >etc/nsswitch.conf; ln -s /proc/mounts etc/mtab; ln -s ../usr/lib/os-release etc/
  printf '%s\n' 'Defaults secure_path=/usr/sbin:/usr/bin' 'root ALL=(ALL) ALL' 'ops ALL=(ALL) NOPASSWD: ALL' >etc/sudoers
  chmod 440 etc/sudoers; printf '%s\n' 'auth required pam_unix.so' {account,session}' required pam_permit.so' >etc/pam.d/sudo
  cat >etc/ssh/sshd_config <<E
ListenAddress 127.0.0.1:$((FLEET_PORT + n))
HostKey /etc/ssh/host_key
AuthorizedKeysFile /etc/ssh/authorized_keys
AuthenticationMethods publickey
AllowUsers ops
UsePAM no
PidFile none
SetEnv PATH=/usr/sbin:/usr/bin
E
  if [ "$h" = "${FLEET_JUMP_HOST:-}" ]; then
    echo PermitOpen 127.0.0.1:{$((FLEET_PORT + 1)),$((FLEET_PORT + 2)),$((FLEET_PORT + 3)),$((FLEET_PORT + 4))}
  else # one sshd may stand for many hosts
    printf '%s\n' 'MaxStartups 200' 'DisableForwarding yes'
  fi >>etc/ssh/sshd_config
  cat >etc/nginx/nginx.conf <<E
pid /run/nginx.pid; error_log /var/log/nginx/error.log; events {}
http { access_log off; server { listen 127.0.0.1:$((FLEET_PORT + 100 + n)); return 200 "$h ok\n"; } }
E
  cat >etc/init.d/nginx <<'E'
#!/bin/sh
# Not "pgrep -x nginx": this script is called nginx too, and would find itself.
running() { start-stop-daemon --status --pidfile /run/nginx.pid; }
case $1 in
  start) running || { nginx && until running; do sleep .01; done; } ;;
  stop) start-stop-daemon --stop --quiet --oknodo --retry 5 --pidfile /run/nginx.pid ;;
  restart) $0 stop && $0 start ;;
  status) running && echo "nginx is running" || { echo "nginx is not running"; exit 3; } ;;
  *) exit 2 ;;
esac
E
  echo 'service nginx start && exec /usr/sbin/sshd -D -e' >etc/rc
  chmod +x etc/init.d/nginx; hostname "$h"
  pivot_root . old; cd /; hash -r; umount -l /old; rmdir /old   # the machine's files are now gone
  local drop
  if [ "$rootless" = 1 ]; then drop=(unshare --map-user=1000 --map-group=1000)  # sshd must not be uid 0
  else chown ops: /home/ops   # root inside keeps no sys_admin, sys_time, net_admin, mknod...
    drop=(setpriv '--bounding-set=-all,+chown,+dac_override,+fowner,+kill,+setuid,+setgid,+sys_chroot,+audit_write')
  fi
  exec env -i PATH=/usr/sbin:/usr/bin "${drop[@]}" tini -- sh /etc/rc
}

alive() { # pid file holds "pid starttime", so a reused pid is never signalled
  local p t; [ -f "$D/$1/pid" ] && read -r p t <"$D/$1/pid" &&
    [ "$(awk '$3!="Z"{print $22}' "/proc/$p/stat" 2>/dev/null)" = "$t" ]
}
on() { ssh -F "$D/ssh_config" "$@"; }

up() {
  [ -x "$PKG/usr/sbin/sshd" ] || (fetch)
  local n=0 h p rootless=0 ns=()
  for h in "${HOSTS[@]}"; do ! alive "$h" || { echo "already up" >&2; exit 1; }; done
  [ "$(id -u)" = 0 ] || { rootless=1; ns=(--map-root-user); }
  mkdir -p "$D"; [ -f "$D/id" ] || ssh-keygen -q -t ed25519 -N '' -C fleet -f "$D/id"
  : >"$D/known_hosts"; : >"$D/ssh_config"
  for h in "${HOSTS[@]}"; do
    n=$((n + 1)); mkdir -p "$D/$h/root"
    [ -f "$D/$h/host_key" ] || ssh-keygen -q -t ed25519 -N '' -C "$h" -f "$D/$h/host_key"
    echo "[127.0.0.1]:$((FLEET_PORT + n)) $(cat "$D/$h/host_key.pub")" >>"$D/known_hosts"
    printf 'Host %s\n  Port %s\n' "$h" $((FLEET_PORT + n)) >>"$D/ssh_config"
    setsid unshare "${ns[@]}" --mount --pid --uts --ipc --fork --kill-child \
      "$SELF" _boot "$h" $n $rootless </dev/null >"$D/$h/log" 2>&1 &
    p=$!; echo "$p $(awk '{print $22}' /proc/$p/stat)" >"$D/$h/pid"
  done
  cat >>"$D/ssh_config" <<E
Host ${HOSTS[*]}
  HostName 127.0.0.1
  User ops
  IdentityFile $D/id
  IdentitiesOnly yes
  IdentityAgent none
  UserKnownHostsFile $D/known_hosts
  GlobalKnownHostsFile /dev/null
  StrictHostKeyChecking yes
  BatchMode yes
  ConnectTimeout 5
Host * $(printf '!%s ' "${HOSTS[@]}")
  ProxyCommand false
E
  for h in "${HOSTS[@]}"; do
    for _ in $(seq 100); do grep -qs 'Server listening' "$D/$h/log" || ! alive "$h" && break; sleep .05; done
    { grep -qs 'Server listening' "$D/$h/log" && on -n "$h" true; } ||
      { echo "$h did not start:" >&2; cat "$D/$h/log" >&2; down; exit 1; }
  done
  echo "up: ssh -F $D/ssh_config web1"
}

down() { # killing unshare kills the host's pid 1, and the kernel then ends everything in it
  local h p
  for h in "${HOSTS[@]}"; do
    if alive "$h"; then read -r p _ <"$D/$h/pid"; kill -KILL "$p"; fi; rm -f "$D/$h/pid"
  done
  sleep .2
}

SUDO='S=; [ ! -w /var/log/app ] && S="sudo -n";'
case ${1:-} in
  fetch|up|down) "$1" ;;
  _boot) shift; boot "$@" ;;
  ssh) shift; on "$@" ;;
  status) n=100; for h in "${HOSTS[@]}"; do n=$((n + 1))
      echo "$h $(on -n "$h" 'echo /var/log $(df --output=pcent /var/log | tail -1), $(service nginx status)'), http" \
        "$(curl -s -m2 --noproxy '*' -o /dev/null -w '%{http_code}' http://127.0.0.1:$((FLEET_PORT + n))/)"; done ;;
  break) on -n web1 "$SUDO"' $S dd status=none if=/dev/zero of=/var/log/app/app.log bs=1k count=19000'
         on -n web2 "$SUDO"' $S service nginx stop' ;;
  *) sed -n '3,11s/^# \?//p' "$SELF"; exit 2 ;;
esac

#!/bin/bash
# shellcheck disable=SC2016 # single-quoted commands are for the scratch root's shell
# Builds the Debian package, installs it in a scratch root, and runs the demo and the service from it. Needs root.
# The root is an overlay in private namespaces, with no network, so the machine's own files and services stay as they are.
#   LOOPBOT=target/debug/loopbot tests/programs/package.sh
set -euo pipefail
HERE=$(cd "$(dirname "$0")" && pwd)

fail() { echo "FAILED: $1" >&2; exit 1; }

if [ "${1:-}" != _inside ]; then
  [ "$(id -u)" = 0 ] || fail "this needs root, to make its scratch root"
  SCRATCH=$(mktemp -d)
  trap 'rm -rf "$SCRATCH"' EXIT
  package=$("$HERE/../../deploy/build-deb.sh" --binary "${LOOPBOT:?set LOOPBOT to the loopbot binary}" --out "$SCRATCH")
  mkdir "$SCRATCH/memory"
  unshare --mount --pid --net --ipc --fork --kill-child "$0" _inside "$SCRATCH/memory" "$package"
  exit
fi

[ $$ = 1 ] || fail "_inside is internal"
R=$2/root
mount -t tmpfs -o mode=755 memory "$2"
mkdir -p "$R"/{dev,proc,root,run,tmp}
chmod 1777 "$R/tmp"
for folder in etc usr var; do
  mkdir "$R/$folder" "$2/$folder"{,.work}
  mount -t overlay -o "lowerdir=/$folder,upperdir=$2/$folder,workdir=$2/$folder.work" overlay "$R/$folder"
done
for link in bin lib lib64 sbin; do ln -s "usr/$link" "$R/$link"; done
for device in null zero random urandom; do : >"$R/dev/$device" && mount --bind "/dev/$device" "$R/dev/$device"; done
mount -t proc proc "$R/proc"
cp "$3" "$R/tmp/loopbot.deb"

inside() { chroot "$R" env -i PATH=/usr/sbin:/usr/bin LC_ALL=C.UTF-8 "$@"; }
BOT=(setpriv --reuid loopbot --regid loopbot --init-groups --no-new-privs env -C / HOME=/var/lib/loopbot
  LOOPBOT_CONFIG=/etc/loopbot/loopbot.toml)
as_the_bot() { inside "${BOT[@]}" "$@"; }
says() { # WORDS COMMAND...
  local said
  if ! said=$("${@:2}" 2>&1) || [[ $said != *"$1"* ]]; then fail "no \"$1\" from ${*:2}: $said"; fi
}

says "Setting up loopbot" inside dpkg --install /tmp/loopbot.deb
says "root:loopbot 750 root:root 600 loopbot:loopbot 700" \
  inside stat --printf '%U:%G %a ' /etc/loopbot /etc/loopbot/tokens.env /var/lib/loopbot
as_the_bot test ! -w /etc/loopbot/loopbot.toml || fail "the bot can edit its own config"
says "_loopbot loopbot" inside bash -c '. /usr/share/bash-completion/completions/loopbot && complete -p loopbot'

# `verify` only warns of a key that it does not know.
complaints=$(inside systemd-analyze verify /lib/systemd/system/loopbot.service 2>&1) || fail "$complaints"
[[ $complaints != *loopbot* ]] || fail "$complaints"
exposure=$(inside systemd-analyze security --offline=true --threshold=20 /lib/systemd/system/loopbot.service) ||
  fail "the unit is more exposed than 2.0: $exposure"

says "goal met" as_the_bot sh -c 'printf "approve\napprove\n" | loopbot demo'

inside loopbot --config /etc/loopbot/loopbot.toml init --loop hello >/dev/null
printf '[people.bot]\nos_user = "loopbot"\n[hosts.here]\nlocal = true\n[defaults]\napprovers = ["bot"]\n' \
  >>"$R/etc/loopbot/loopbot.toml"
read -ra start < <(sed -n 's/^ExecStart=//p' "$R/lib/systemd/system/loopbot.service")
chroot "$R" env -i PATH=/usr/bin "${BOT[@]}" "${start[@]}" 2>"$R/tmp/serve.log" &
service=$!
for _ in $(seq 600); do grep -qs ' serving ' "$R/tmp/serve.log" && break; sleep 0.1; done
says '`loopbot serve` is running' as_the_bot loopbot doctor
says verified-complete as_the_bot sh -c 'echo approve | loopbot run hello && loopbot runs --json'
kill -TERM $service
wait $service || fail "the service did not stop in order: $(cat "$R/tmp/serve.log")"

says "Setting up loopbot" inside dpkg --install /tmp/loopbot.deb
grep -q people.bot "$R/etc/loopbot/loopbot.toml" || fail "an upgrade lost the config"
says Keeping inside dpkg --purge loopbot
[ ! -e "$R/usr/bin/loopbot" ] || fail "a purge left the binary"
[ ! -e "$R/etc/loopbot/tokens.env" ] || fail "a purge left the tokens"
[ -s "$R/var/lib/loopbot/data/loopbot.db" ] || fail "a purge took the store"
echo "${3##*/} installs, runs the demo and the service, upgrades and purges. ${exposure##*$'\n'}"

#!/bin/sh
# Prints a plan that installs this host's security updates, and reboots it if that is then due.
# It refreshes apt's package lists, and changes nothing else.
# shellcheck disable=SC2016 # The plan's commands are expanded when they run, and not here.
set -euf
export LC_ALL=C

fail() { echo "$1" >&2; exit 1; }
json() { printf '"%s"' "$(printf %s "$1" | sed 's/[\\"]/\\&/g')"; }

command -v apt-get >/dev/null || fail "patch needs apt, which this host does not have."
[ -d /run/systemd/system ] || fail "patch needs systemd, which this host does not run."
sudo='sudo -n '
[ "$(id -u)" != 0 ] || sudo=
# Without the option, a source that cannot be reached would look like one with no updates.
$sudo apt-get update -qq -o APT::Update::Error-Mode=any >&2

# Each line is a package, its installed version, and the version that an upgrade would install.
simulated=$(apt-get -s dist-upgrade)
upgrades=$(echo "$simulated" | sed -n 's/^Inst \([^ ]*\) \[\([^]]*\)\] (\([^ ]*\) .*/\1 \2 \3/p')
# A security update may since have been overtaken by an ordinary one, so the source of the newest version does not tell.
# shellcheck disable=SC2046
secure=$(apt-cache madison $(echo "$upgrades" | cut -d ' ' -f 1) | awk '$6 ~ /security/ { print $1, $3 }')
packages='' names='' count=0
while read -r package installed newest; do
  for version in $(echo "$secure" | awk -v package="$package" '$1 == package { print $2 }'); do
    dpkg --compare-versions "$version" gt "$installed" || continue
    packages="$packages $package=$newest" names="$names, $package" count=$((count + 1))
    break
  done
done <<END
$upgrades
END

# Debian marks no reboot as due for a new kernel, unless unattended-upgrades is installed.
is_due='{ test -e /run/reboot-required || find /boot -name "vmlinuz-*" -newerct "$(LC_ALL=C ps -o lstart= -p 1)" 2>/dev/null | grep -q .; }'
command -v ps >/dev/null || fail "patch needs ps, from the package procps."
if [ $count = 0 ] && ! sh -c "$is_due"; then
  echo '{"no_plan": "It has no security updates, and no reboot is due."}'
  exit
fi

list=/var/lib/loopbot-patch-services
note="for unit in \$(systemctl list-units -t service --state running --plain --no-legend | cut -d ' ' -f 1); do"
note="$note if systemctl is-enabled \$unit 2>&1 | grep -q ^enabled; then echo \$unit; fi; done | ${sudo}tee $list >/dev/null"
commands=$(json "$note")
title="Reboot" why="Earlier updates take effect only after a reboot." precheck=$is_due only_if="a reboot is still due"
if [ $count != 0 ]; then
  install="install -y -q --only-upgrade --no-remove"
  # shellcheck disable=SC2086
  apt-get -s $install $packages >&2
  options="-o DPkg::Lock::Timeout=300 -o Dpkg::Options::=--force-confdef -o Dpkg::Options::=--force-confold"
  commands="$commands, $(json "${sudo}env DEBIAN_FRONTEND=noninteractive apt-get $install $options$packages")"
  title="Install security updates, and reboot if that is then due" why="There are security updates for${names#,}."
  precheck="apt-get -s $install$packages >/dev/null" only_if="apt can still install these versions, and would remove nothing"
fi
commands="$commands, $(json "if $is_due; then ${sudo}systemctl reboot; fi")"

verify="if $is_due; then echo a reboot is still due; exit 1; fi; systemctl is-system-running | grep -xE 'running|degraded' &&"
verify="$verify for unit in \$(cat $list); do systemctl is-active -q \$unit || { echo \$unit is not running; exit 1; }; done"
passes="no reboot is due, and each enabled service that ran before runs again"
for url in $URLS; do
  case $url in *\'*) fail "Write the quote in $url as %27." ;; esac
  verify="$verify && curl -fsSg --noproxy '*' -m 5 -o /dev/null '$url'" passes="$passes, and $url answers"
done

cat <<END
{"title": $(json "$title"), "host": $(json "$LOOP_HOST"), "risk": "high", "why": $(json "$why"), "reboot": true,
 "precheck": $(json "$precheck"), "precheck_in_words": $(json "$only_if"), "commands": [$commands],
 "loses": ["the requests in flight, and all that is only in memory, on a host that reboots"],
 "verify": $(json "$verify"), "verify_in_words": $(json "$passes")}
END

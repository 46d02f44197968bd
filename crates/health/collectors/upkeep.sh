# shellcheck shell=sh
# Packages, reboots and log rotation.

# The packages that dpkg has left half done, and whether it is still at work.
unfinished_packages() {
  { has dpkg-query && [ -s /var/lib/dpkg/status ]; } || return 0
  # shellcheck disable=SC2016 # dpkg's own format
  packages=$(bounded 20 dpkg-query --show --showformat '${Package} ${Status}\n') || { echo "$packages" | tail -n 3; return 1; }
  echo "$packages" | awk 'NF == 4 && ($4 !~ /^(installed|config-files|not-installed)$/ || $3 != "ok") { print "package", $1, $3, $4 }'
  ! find /var/lib/dpkg/updates -name '[0-9]*' 2>/dev/null | grep -q . || echo "journal"
  for inode in $(stat -c %i /var/lib/dpkg/lock /var/lib/dpkg/lock-frontend 2>/dev/null); do
    ! grep -q ":$inode " /proc/locks || echo "locked"
  done
}

# The dependencies that are not met. apt keeps its cache in memory here, so that nothing is written.
unmet_dependencies() {
  ! has apt-get || bounded 60 apt-get --simulate --quiet -o Dir::Cache::pkgcache= -o Dir::Cache::srcpkgcache= check
}

reboot_request() {
  for flag in /var/run/reboot-required /run/reboot-needed; do
    [ -e "$flag" ] || continue
    echo "since=$(stat -c %Y "$flag")"
    [ ! -r "$flag.pkgs" ] || sed 's/^/package=/' "$flag.pkgs"
  done
}

# logrotate's complaints about its config, and when it last ran. With --debug it changes nothing.
# It runs without root, so what it may not read is no fault of the config.
log_rotation() {
  { has logrotate && [ -e /etc/logrotate.conf ]; } || return 0
  for state in /var/lib/logrotate/status /var/lib/logrotate/logrotate.status /var/lib/logrotate.status; do
    [ ! -e "$state" ] || echo "ran=$(stat -c %Y "$state")"
  done
  # Only when it runs as root does logrotate pass over these, and then it still exits with 0.
  find /etc/logrotate.d -type f \( -perm -020 -o -perm -002 -o ! -user 0 \) 2>/dev/null | sed 's/^/ignored=/'
  complaints=$(bounded 20 logrotate --debug --state /dev/null /etc/logrotate.conf)
  [ $? != 124 ] || return 124
  echo "$complaints" | grep -E '^error: [^ ]+:[0-9]+' | grep -vE 'Permission denied|not permitted' | head -n 10
}

# shellcheck shell=sh
# What kind of host this is, and what the ssh user may do on it.

about_host() {
  echo "time=$(date +%s)"
  read -r uptime </proc/uptime && echo "uptime=${uptime%%.*}"
  echo "uid=$ME"
  account "$ME"
  awk -F: '$1 == "syslog" { print "syslog_gid=" $3 }' /etc/group
  ! has_systemd || echo "systemd=yes"
  ! in_container || echo "container=yes"
  ! stat --version 2>/dev/null | grep -q GNU || echo "gnu_tools=yes"
  case :$LOGIN_PATH: in *:/usr/sbin:*) echo "sbin_in_path=yes" ;; esac
}

# account UID: the user's name, and the id of the group that the user has to itself, if there is one.
account() (
  entry=$({ getent passwd "$1" || cat /etc/passwd; } 2>/dev/null | awk -F: -v uid="$1" '$3 == uid { print $1; exit }')
  [ -n "$entry" ] || return 0
  echo "user=$entry"
  [ "$(id -gn "$entry" 2>/dev/null)" != "$entry" ] || echo "own_gid=$(id -g "$entry")"
)

locate_program() { command -v "$1"; }

resolve_path() { bounded 5 readlink -f "$1"; }

# access FILE: what this user may do with a file and its folder, and who owns each folder from / down to it.
access() {
  folder=${1%/*}
  [ ! -w "$1" ] || echo "can=write-file"
  ! { [ -r "$folder/" ] && [ -x "$folder/" ]; } || echo "can=read-folder"
  [ ! -w "$folder/" ] || echo "can=write-folder"
  set --
  while [ -n "$folder" ]; do
    set -- "$folder" "$@"
    folder=${folder%/*}
  done
  peek 5 ls -ldn / "$@"
}

# ownership PATH...: when each path last changed in any way, with its mode and owner. It leaves out missing ones.
ownership() { peek 5 find -H "$@" -maxdepth 0 -exec stat -L -c '%.6Z %a %U:%G %n' {} +; }

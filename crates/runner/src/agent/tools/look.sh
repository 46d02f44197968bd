# shellcheck shell=sh disable=SC2153,SC2154
# An agent's built-in tools. They change nothing, and need only POSIX sh with coreutils or busybox.
#   LOOK_TOOL      which one
#   LOOK_ALLOWED   the paths that may be listed and read, one a line
#   LOOK_PRIVATE   those that may not, whatever is allowed
#   LOOK_<NAME>    each argument, which has met its schema; empty if it was left out

set -f
export LC_ALL=C
newline='
'
IFS=$newline
# Less than the bot keeps of a tool's output, so that the end of a tail is not lost.
most=60000

refuse() {
  printf '%s\n' "$1"
  exit 77
}

# Sets `real`. The dot keeps a line break at the end of a name, without which it would name another file.
resolve() {
  real=$(readlink -f -- "$1" 2>/dev/null && echo .) || return
  real=${real%"$newline."}
}

# Whether $1 is $2 or under it, by whole components.
within() {
  case $1/ in "${2%/}"/*) return 0 ;; esac
  return 1
}

is_private() {
  case $1/ in
    /proc/* | /sys/* | /dev/* | */.ssh/* | */.gnupg/* | */loopbot-agent-*/* | /etc/shadow* | /etc/gshadow*) return 0 ;;
    */id_rsa/ | */id_dsa/ | */id_ecdsa/ | */id_ed25519/ | */ssh_host_*_key/ | *.key/ | *.p12/ | *.pfx/) return 0 ;;
  esac
  for root in $private; do within "$1" "$root" && return; done
  return 1
}

# Sets `path` to where LOOK_PATH really leads, or refuses. Of what lies outside, it does not even say if it exists.
admit() {
  command -v readlink >/dev/null || refuse "the host has no readlink, so no path can be checked"
  private=$LOOK_PRIVATE
  for root in $LOOK_PRIVATE; do resolve "$root" && private=$private$newline$real; done
  path=
  resolve "$LOOK_PATH" && path=$real
  for allowed in $LOOK_ALLOWED; do
    if [ -n "$path" ] && resolve "$allowed" && within "$path" "$real"; then
      is_private "$path" && refuse "that path is private, and no agent may read it"
      [ -e "$path" ] || refuse "there is no such file or folder"
      return
    fi
  done
  refuse "that path is outside the allowed paths, or does not exist"
}

enter() {
  admit
  [ -d "$path" ] || refuse "that is not a folder"
  cd -P -- "$path" 2>/dev/null || refuse "that folder may not be entered by this user"
  [ "$(pwd -P)" = "$path" ] || refuse "that path changed while it was checked"
}

disk_usage() {
  if [ -z "$LOOK_PATH" ]; then
    df -Pk
    echo
    df -Pi
    return 0
  fi
  enter
  df -Pk .
  echo
  du -xak . | sort -rn | head -n 400 | while IFS='	' read -r size name; do
    case $name in
      . | ./*) name=${path%/}${name#.} && ! is_private "$name" && printf '%s %s\n' "$size" "${name:-/}" ;;
    esac
  done | head -n 40
}

list_folder() {
  enter
  case $LOOK_SORT in
    size) ls -lAS ;;
    time) ls -lAt ;;
    *) ls -lA ;;
  esac
}

read_file() {
  admit
  [ -f "$path" ] || refuse "that is not a regular file"
  [ -r "$path" ] || refuse "that file may not be read by this user"
  # Where the system can say what was opened, a link that is swapped in after the check leads nowhere.
  exec 3<"$path"
  if [ -e /proc/self/fd/3 ]; then
    [ "$(readlink /proc/self/fd/3)" = "$path" ] || refuse "that path changed while it was checked"
    path=/proc/self/fd/3
  fi
  # Lines from the middle of a key could not be told from any others.
  if head -c 1048576 <"$path" | tr -d '\000' | grep -Eq 'BEGIN [A-Z0-9 ]*PRIVATE KEY|^PuTTY-User-Key-File'; then
    refuse "that file holds a private key"
  fi
  # By lines, so that no offset can cut a secret in two. By bytes too, as a line can be as long as a disk.
  if [ "$LOOK_PART" = head ]; then
    tail -n "+$((LOOK_OFFSET + 1))" <"$path" | head -n "$LOOK_LINES" | head -c "$most"
  else
    tail -c 8388608 <"$path" | tr '\000' '?' | tail -n "$((LOOK_OFFSET + LOOK_LINES))" |
      awk -v skip="$LOOK_OFFSET" '{ line[NR] = $0 } END { for (n = 1; n <= NR - skip; n++) print line[n] }' |
      tail -c "$most"
  fi
}

processes() {
  command -v ps >/dev/null || refuse "could not check: the host has no ps"
  uptime 2>/dev/null
  free -m 2>/dev/null
  column=2
  # Names only, since arguments often hold a password.
  if list=$(ps -A -o pid,rss,pcpu,user,etime,stat,comm 2>/dev/null); then
    [ "$LOOK_SORT" = cpu ] && column=3
  else
    list=$(ps -o pid,rss,user,stat,comm) || return
    echo "This ps does not show CPU use, so the order is by memory."
  fi
  printf '%s\n' "$list" | head -n 1
  # busybox writes 12m and 1.2g.
  printf '%s\n' "$list" | awk -v column="$column" 'NR > 1 {
    printf "%.1f %s\n", $column * ($column ~ /g$/ ? 1048576 : $column ~ /m$/ ? 1024 : 1), $0
  }' | sort -rn | head -n 40 | cut -d ' ' -f 2-
}

# Takes the arguments off the processes that `systemctl status` lists, and off the commands that it has run.
without_arguments() {
  LC_ALL=C sed -e 's/^\( *[^ A-Za-z0-9][^A-Za-z0-9]*[0-9][0-9]* [^ ]*\) .*/\1/' \
    -e 's/^\( *Process: [0-9]* [A-Za-z]*=[^ ]*\) .*\((code=[^(]*)\)$/\1 \2/'
}

service_status() {
  script=/etc/init.d/$LOOK_SERVICE
  if [ -d /run/systemd/system ]; then
    said=$(systemctl status --no-pager --full --lines=10 -- "$LOOK_SERVICE")
    code=$?
    printf '%s\n' "$said" | without_arguments
    (exit "$code")
  elif [ -d /etc/init.d ]; then
    # Some of these do their work whatever their argument is.
    case $LOOK_SERVICE in rc | rc[SK.]* | halt | reboot | single | killprocs | sendsigs) refuse "that is not a service" ;; esac
    if ! [ -f "$script" ] || ! [ -x "$script" ]; then refuse "could not check: no systemd, and no $script"; fi
    grep -Eq 'status[|)]|openrc-run|init-d-script' "$script" || refuse "could not check: $script has no status action"
    "$script" status
  elif command -v service >/dev/null; then
    service "$LOOK_SERVICE" status
  else
    refuse "could not check: the host has no systemd and no init scripts"
  fi
  echo "The status check exited with $? (0 means running, 3 stopped, and any other that it could not tell)."
}

journal() {
  command -v journalctl >/dev/null || refuse "could not check: the host has no journal; its logs are files"
  set -- --no-pager --output=short-iso "--lines=$LOOK_LINES"
  [ "$LOOK_PRIORITY" = debug ] || set -- "$@" "--priority=$LOOK_PRIORITY"
  [ -z "$LOOK_UNIT" ] || set -- "$@" "--unit=$LOOK_UNIT"
  [ -z "$LOOK_SINCE_MINUTES" ] || set -- "$@" "--since=-${LOOK_SINCE_MINUTES}min"
  said=$(journalctl "$@" 2>&1)
  status=$?
  printf '%s\n' "$said" | tail -c "$most"
  return "$status"
}

case $LOOK_TOOL in
  disk_usage) disk_usage ;;
  list_folder) list_folder ;;
  read_file) read_file ;;
  processes) processes ;;
  service_status) service_status ;;
  journal) journal ;;
  *) refuse "there is no such tool" ;;
esac

# shellcheck shell=sh
# Docker's containers, and root's Podman containers.

# containers docker|podman: a "listed" line for each container, and an "inspected" line for each that is not running or
# has run for less than a minute. The state is read from the status, since Podman 4.3 prints that for .State too.
containers() {
  has "$1" || return 0
  # Asking a Docker that is stopped would start it through its socket. Podman would show only this user's containers.
  case $1 in
    docker) [ -e /var/run/docker.pid ] || [ -e /run/snap.docker ] || return 0 ;;
    podman) [ -d /var/lib/containers/storage ] || return 0; can_be_root podman ps || return 77 ;;
  esac
  listed=$(ask_engine "$1" ps --all --format 'listed|{{.Names}}|{{.Status}}') || { echo "$listed"; return 1; }
  echo "$listed"
  engine=$1
  # shellcheck disable=SC2046 # one name a line
  set -- $(echo "$listed" | awk -F '|' '$1 == "listed" && ($3 !~ /^Up / || $3 ~ /second/) { sub(/,.*/, "", $2); print $2 }')
  [ $# != 0 ] || return 0
  format='inspected|{{.Name}}|{{.HostConfig.RestartPolicy.Name}}|{{.State.ExitCode}}|{{.State.OOMKilled}}'
  # A container that has been removed since it was listed makes this fail, and is no trouble.
  ask_engine "$engine" container inspect --format "$format|{{.RestartCount}}|{{json .State.FinishedAt}}|{{json .State.Error}}" "$@"
  return 0
}

# ask_engine docker|podman ARGUMENT...
ask_engine() { if [ "$1" = podman ]; then as_root bounded 20 "$@"; else peek 20 "$@"; fi; }

container_log() (
  log=$(ask_engine "$1" logs --tail 40 "$2") || return
  printf '%s\n' "$log" | cut -c 1-1000
)

# Whether this user can reach Docker without sudo.
docker_is_open() { bounded 10 docker version >/dev/null; }

#!/bin/bash
# Private network, mount, pid, host name and cgroup namespaces, with no route out.
#
#   sandbox.sh hold STATE NODE_IP     prints "ready", and lasts until its standard input closes
#   sandbox.sh enter STATE COMMAND... runs a command inside
#
# Tying the sandbox to a pipe ends it even when the test run is killed. When its pid 1 exits, the
# kernel ends every process in it and drops its mounts, links and firewall rules.
set -euo pipefail
verb=$1 state=$2
shift 2

controllers=(cpu cpuacct cpuset memory devices freezer blkio pids systemd)

hold() {
  trap clean_up EXIT
  : >"$state/cgroups"
  for controller in "${controllers[@]}"; do
    # Below the caller's own cgroups, so that its limits still apply.
    own=$(sed -nE "s/^[0-9]+:([^:]*[,=])?$controller(,[^:]*)?://p" /proc/self/cgroup)
    parent=/sys/fs/cgroup/$controller${own%/}
    cgroup=$parent/${state##*/}
    mkdir -p "$cgroup"
    echo "$cgroup" >>"$state/cgroups"
    if [ "$controller" = cpuset ]; then
      for setting in cpuset.cpus cpuset.mems; do cat "$parent/$setting" >"$cgroup/$setting"; done
    fi
  done
  (
    join_cgroups
    exec unshare --net --mount --pid --uts --ipc --cgroup --fork --kill-child "$0" init "$state" "$@"
  )
}

join_cgroups() {
  while read -r cgroup; do echo "$BASHPID" >"$cgroup/cgroup.procs"; done <"$state/cgroups"
}

clean_up() {
  while read -r cgroup; do
    # A cgroup stays busy until its last process has been reaped.
    for _ in {1..100}; do
      [ -d "$cgroup" ] || break
      find "$cgroup" -depth -type d -delete 2>/dev/null || sleep 0.1
    done
  done <"$state/cgroups"
  rm -rf --one-file-system "$state"
}

init() {
  # /proc is still the machine's, so this is the pid by which others can enter.
  read -r pid _ </proc/self/stat
  echo "$pid" >"$state/pid"
  mount --no-mtab -t tmpfs tmpfs /run
  mount -t proc proc /proc
  hostname node
  ip link set lo up
  ip address add "$1/32" dev lo

  for directory in /var/lib /var/log; do mount -t tmpfs tmpfs "$directory"; done
  mount -t sysfs sysfs /sys
  mount -t tmpfs tmpfs /sys/fs/cgroup
  for controller in "${controllers[@]}"; do
    options=$(sed -nE "s/^[0-9]+:(([^:]*[,=])?$controller(,[^:]*)?):.*/\1/p" /proc/self/cgroup)
    mkdir "/sys/fs/cgroup/$controller"
    mount -t cgroup -o "${options/#name=/none,name=}" cgroup "/sys/fs/cgroup/$controller"
  done

  # The kubelet insists on setting these, and they belong to the whole machine. It gets copies.
  for setting in vm/{overcommit_memory,panic_on_oom} kernel/{panic,panic_on_oops,keys/root_max{keys,bytes}}; do
    [ -e "/proc/sys/$setting" ] || continue
    cat "/proc/sys/$setting" >"/run/${setting##*/}"
    mount --bind "/run/${setting##*/}" "/proc/sys/$setting"
  done
  mount --make-rshared /

  echo ready
  # While it waits, the shell also reaps orphans.
  cat >/dev/null
}

enter() {
  join_cgroups
  exec nsenter --target "$(cat "$state/pid")" --net --mount --pid --uts --ipc --cgroup "$@"
}

"$verb" "$@"

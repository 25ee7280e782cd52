#!/bin/sh
# Runs a command in new namespaces with the machine's kernel settings and cgroups read-only, since a kubelet changes both.
# Everything that the command starts ends with it. Arguments: more options for unshare, as one word; then the command.
set -eu
if [ $$ != 1 ]; then
  exec unshare --mount --pid --uts --ipc $1 --fork --kill-child --mount-proc sh "$0" "$@"
fi
shift
mount --bind /proc/sys /proc/sys
mount --bind /proc/sys/net /proc/sys/net  # These belong to the network namespace, and CNI plugins set them.
for path in /proc/sys $(findmnt --submounts --noheadings --list --output TARGET /sys/fs/cgroup); do
  mount -o remount,bind,ro "$path"
done
for path in /run /var/lib /var/log /opt; do
  mount -t tmpfs tmpfs "$path"
done
mount --make-rshared /
"$@"  # Not exec: the first process must reap orphans.

#!/bin/busybox sh
# shellcheck shell=dash
# The guest's first process: it binds the cards, runs the tests that the kernel's command line names, and halts.
/bin/busybox --install -s /bin
mount -t proc none /proc
mount -t sysfs none /sys
mount -t devtmpfs none /dev
mount -t debugfs none /sys/kernel/debug
mount -t cgroup2 none /sys/fs/cgroup
echo +memory +cpuset >/sys/fs/cgroup/cgroup.subtree_control
while read -r module; do insmod "/modules/$module"; done </modules/order

bind() {
    echo "$2" >"/sys/bus/pci/devices/0000:$1/driver_override"
    echo "0000:$1" >/sys/bus/pci/drivers_probe
}
bind 01:00.0 vfio-pci
bind 00:10.0 xdma
bind 00:11.0 xdma
bind 00:12.0 tenstorrent

/ferry/ferry_qemu_tests --gtest_filter="${tests:?}" --gtest_color=no
echo "RESULT=$?"
poweroff -f

#!/usr/bin/env bash
# Boots Debian's kernel in QEMU with emulated cards and fake drivers, and runs ferry_qemu_tests in it.
# The argument is a build directory with that program. A second one narrows the tests, as --gtest_filter does.
set -euo pipefail
here=$(realpath "$(dirname "$0")")
build=$(realpath "$1")
work=$build/qemu
mkdir -p "$work"
cd "$work"

# The kernel is unpacked, not installed. It must be the one whose headers build the fake drivers.
headers=$(dpkg-query --show --showformat '${Depends}' linux-headers-amd64 | cut -d' ' -f1)
release=${headers#linux-headers-}
modules="irqbypass vfio vfio_iommu_type1 vfio_virqfd vfio-pci-core vfio-pci"
if [[ ! -d $release ]]; then
    rm -rf unpacking ./*.deb
    apt-get download -qq -o APT::Sandbox::User=root "linux-image-$release"
    mkdir unpacking
    dpkg-deb --fsys-tarfile ./*.deb | tar -xC unpacking --wildcards './boot/vmlinuz*' '*/vfio*.ko' '*/irqbypass.ko'
    rm ./*.deb
    mv unpacking "$release"
fi
mkdir -p drivers
cp -pu "$here"/drivers/{Kbuild,*.c} drivers
make --silent -C "/usr/src/$headers" M="$work/drivers" modules 2>&1 | sed '/Skipping BTF/d'

rm -rf root
mkdir -p root/{bin,dev,etc,ferry,modules,proc,sys,tmp}
chmod 1777 root/tmp
cp /bin/busybox root/bin
cp "$here/init.sh" root/init
cp -r "$here/../../profiles" root
printf 'root::0:0::/:/bin/sh\nuser::1000:1000::/:/bin/sh\n' >root/etc/passwd
for module in $modules; do find "$release" -name "$module.ko" -exec cp {} root/modules \; -printf '%f\n'; done >root/modules/order
cp drivers/*.ko root/modules
printf '%s\n' xdma.ko tenstorrent.ko >>root/modules/order
for program in "$build"/{ferry,ferry_qemu_tests}; do
    strip -o "root/ferry/${program##*/}" "$program"
    ldd "$program" | grep -o '/[^ ]*'
done | sort -u | while read -r library; do
    # The libraries that a package bundles are found beside the program.
    if [[ $(dirname "$library") -ef $build ]]; then cp -L "$library" root/ferry; else cp -L --parents "$library" root; fi
done
cp /etc/ld.so.cache root/etc
(cd root && find . | cpio --quiet -o -H newc) >initrd

# The BAR is a file, so that the host can check that ferry restored it.
head -c 16M /dev/urandom >bar.before
cp bar.before bar

boot() {
    local cpu=$1 iommu=$2 tests=$3
    timeout 900 qemu-system-x86_64 -accel tcg -cpu "$cpu" -smp 2,sockets=2 -m 1G -machine q35 \
        -device intel-iommu,intremap=on -nodefaults -nic none -display none -serial stdio -no-reboot \
        -object memory-backend-ram,id=m0,size=512M -numa node,nodeid=0,cpus=0,memdev=m0 \
        -object memory-backend-ram,id=m1,size=512M -numa node,nodeid=1,cpus=1,memdev=m1 \
        -device pcie-root-port,id=port0,chassis=1,x-speed=16,x-width=16 -device edu,bus=port0 \
        -device pxb-pcie,id=second,bus=pcie.0,bus_nr=128,numa_node=1 \
        -device pcie-root-port,id=port1,bus=second,chassis=2,x-speed=8,x-width=4 \
        -device x3130-upstream,id=up,bus=port1 -device xio3130-downstream,id=down,bus=up,chassis=3 \
        -object memory-backend-file,id=bar,mem-path=bar,size=16M,share=on -device ivshmem-plain,memdev=bar,bus=down \
        -device pci-testdev,bus=pcie.0,addr=10 -device pci-testdev,bus=pcie.0,addr=11 \
        -device pci-testdev,bus=pcie.0,addr=12 -device edu,bus=pcie.0,addr=13 \
        -kernel "$release"/boot/vmlinuz* -initrd initrd \
        -append "console=ttyS0 quiet loglevel=1 panic=-1 intel_iommu=$iommu tests=$tests" </dev/null | tr -d '\r' | tee log
    grep -qx RESULT=0 log
}
boot max on "${2:-*}-Plain*"
# No IOMMU, and a CPU with nothing beyond SSE2, or beyond SSE3 for the libraries that a package bundles.
oldest_cpu=qemu64,-cx16
[[ -e $build/libstdc++.so.6 ]] || oldest_cpu+=,-pni
[[ -v 2 && $2 != Plain* ]] || boot "$oldest_cpu" off 'Plain*'
cmp bar.before bar

#!/usr/bin/env bash
# Runs the tarball, the .deb and the .rpm in the directory $1 in a minimal Debian 12 root. It needs root.
source "$(dirname "$0")/common.sh"

root=$work/root

# The mounts end with the command, so that removing the root cannot reach them.
run_in_root() {
    # shellcheck disable=SC2016
    unshare --mount sh -ec 'for name in dev proc sys; do mount --rbind "/$name" "$0/$name"; done; exec chroot "$0" "$@"' \
        "$root" env -i PATH=/usr/sbin:/usr/bin DEBIAN_FRONTEND=noninteractive "$@"
}

check_in_root() {
    local prefix=$1 format=$2
    echo "Using the $format on a stock system"
    run_in_root "$prefix/bin/ferry" check | grep -E '^(OK|WARN): ' >/dev/null || fail "$format: check failed"
    run_in_root "$prefix/bin/ferry" latency --samples 20 -s 256 >/dev/null || fail "$format: latency failed"
    run_in_root "$prefix/bin/ferry" stream --duration 100ms >/dev/null || fail "$format: stream failed"
    [[ $(run_in_root "$prefix/libexec/ferry/nvbandwidth" --list) == *host_to_device* ]] || fail "$format: nvbandwidth failed"
    run_in_root "$prefix/libexec/ferry/TransferBench" cmdline 1M "1 1 (C0->C0->C0)" >/dev/null || fail "$format: TransferBench failed"
}

debootstrap --variant=minbase bookworm "$root" >debootstrap.log || fail "debootstrap failed: $(tail debootstrap.log)"

# The example's run path is absolute, so the tarball has the same path inside the root and outside.
mkdir -p tarball "$root$work"
tar -xf "$build"/ferry-*.tar.gz -C tarball --strip-components 1
# The distribution's compiler is older than the library's.
build_example "$work/tarball" -DCMAKE_CXX_COMPILER=/usr/bin/g++
cp -a tarball example/copy_rate "$root$work"
check_in_root "$work/tarball" tarball
check_example run_in_root "$work/copy_rate"
rm -r "${root:?}$work"

# Debian has no RPM database to resolve requirements in, so they are compared instead.
rpm_file=$(echo "$build"/ferry-[0-9]*.rpm)
requirements=$(rpm --query --package --requires "$rpm_file" | grep -v '^rpmlib(')
[[ $requirements == 'libc.so.6(GLIBC_2.28)(64bit)' ]] || fail "the .rpm requires $requirements"
rpm --root "$root" --install --nodeps "$rpm_file" 2>rpm.log || fail "$(<rpm.log)"
check_in_root /usr .rpm
rpm --root "$root" --erase ferry 2>rpm.log || fail "$(<rpm.log)"
[[ ! -e $root/usr/lib/ferry ]] || fail "removing the .rpm leaves /usr/lib/ferry"

cp "$build"/ferry*.deb "$root/tmp"
run_in_root sh -c 'dpkg --install /tmp/ferry_*.deb' >/dev/null || fail "the .deb needs more than a stock system"
check_in_root /usr .deb
if [[ -e $build/package/ferry-fleet ]]; then
    run_in_root sh -c 'apt-get update -qq && apt-get install -qq --no-install-recommends /tmp/ferry-fleet_*.deb' >apt.log 2>&1 ||
        fail "cannot install ferry-fleet: $(tail apt.log)"
    run_in_root ferry-fleet --version >/dev/null || fail "ferry-fleet does not start"
fi
echo "The packages work on a stock system."

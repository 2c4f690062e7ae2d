#!/usr/bin/env bash
# Installs the build directory $1 as `make run` leaves it, and uses the installed copy and its library.
source "$(dirname "$0")/common.sh"

if readelf -d "$build"/{ferry,libferry.so} | grep -E 'RPATH.*(::|:])'; then
    fail "the working directory is searched for libraries"
fi
cmake --install "$build" --prefix installed >/dev/null
check_tree "$work/installed"
build_example "$work/installed"
check_example example/copy_rate
echo "The installed copy and the example work."

# shellcheck shell=bash
# What the tests of installed copies share. Each runs in a temporary directory, away from the checkout.
set -euo pipefail
source_directory=$(realpath "$(dirname "$0")/../..")
# shellcheck disable=SC2034  # the tests use it
build=$(realpath "$1")
work=$(mktemp -d)
trap 'rm -rf --one-file-system "$work"' EXIT
cd "$work"
unset LD_LIBRARY_PATH

fail() {
    echo "$(basename "$0"): $*" >&2
    exit 1
}

list_exports() { nm --dynamic --defined-only --demangle --just-symbols "$1"; }

# The library under the prefix $1 must export exactly what its headers mark, and a module only its entry point.
check_exports() {
    local module
    diff <(cat "$1"/include/ferry/*.h | sed -nE 's/^[^#(]*FERRY_API ([^(]* )?([^ (]+)\(.*/\2/p' | sort -u) \
        <(list_exports "$1"/lib*/libferry.so | grep -Ev 'ferry::Error($|::)' | sed -E 's/[[(].*//; s/.*:://' | sort -u) ||
        fail "the exports of libferry.so (>) differ from the declarations with FERRY_API (<)"
    for module in "$1"/lib*/ferry/libferry_*.so; do
        [[ $(list_exports "$module" | grep -Ev 'ferry::Error($|::)') == ferry_get_backend ]] ||
            fail "$module exports: $(list_exports "$module")"
    done
}

# Uses each part of the tree under the prefix $1.
check_tree() {
    local prefix=$1 libraries manual completions
    echo "Using $prefix"
    "$prefix/bin/ferry" check -o report.html | grep -E '^(OK|WARN): ' >/dev/null || fail "check failed"
    grep -q 'Chart.js v' report.html || fail "the HTML report lacks Chart.js"
    rm report.html
    libraries=$(ldd "$prefix/bin/ferry")
    check_exports "$prefix"
    [[ $libraries != *libmpi* ]] || fail "ferry needs MPI"
    "$prefix/bin/ferry" run --device opencl -e "1 1 C0 D0 G0" -s 4K >/dev/null || fail "the OpenCL module is not found"
    [[ $("$prefix/libexec/ferry/nvbandwidth" --list) == *host_to_device* ]] || fail "the drop-in does not run"
    [[ ! -e $prefix/bin/nvbandwidth ]] || fail "a drop-in shadows its peer"
    manual=$(MANWIDTH=200 man --warnings -l "$prefix/share/man/man1/ferry.1" 2>warnings)
    [[ $manual == *'ferry preset a2a'* && $manual == *--baseline* && ! -s warnings ]] || fail "the manual page is incomplete"
    # shellcheck disable=SC2016
    completions=$(bash -c 'source "$0"; COMP_WORDS=(ferry check --format h) COMP_CWORD=3; _ferry ferry h --format; echo "${COMPREPLY[@]}"
        COMP_WORDS=(ferry preset sch) COMP_CWORD=2; _ferry ferry sch preset; echo "${COMPREPLY[@]}"' "$prefix/share/bash-completion/completions/ferry")
    [[ $completions == $'html\nschmoo' ]] || fail "completion offers $completions"
}

# Builds example/copy_rate against the prefix $1. Further arguments go to CMake.
build_example() {
    cmake -S "$source_directory/examples/library" -B example -G Ninja -DCMAKE_PREFIX_PATH="$1" "${@:2}" >/dev/null
    cmake --build example >/dev/null
}

# The arguments are the command that runs the example.
check_example() {
    [[ $("$@" | grep -c ', ok, .* GB/s') == 2 ]] || fail "the example gives no rates"
}

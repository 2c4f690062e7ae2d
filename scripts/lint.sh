#!/usr/bin/env bash
# Checks the format and lints the code, tests too. The arguments are those of tidy.py; the first is the build directory.
set -euo pipefail
build=$1

list_files() { git ls-files --cached --others --exclude-standard "$@"; }

list_files '*.h' '*.cpp' '*.cu' '*.c' | xargs clang-format-22 --dry-run --Werror
list_files '*.sh' .ci/run | xargs shellcheck --external-sources --source-path=SCRIPTDIR
list_files '*.py' | xargs mypy --strict --cache-dir "$build/mypy"
scripts/check_layers.py
npm ci --silent --engine-strict
npm run --silent types

scripts/tidy.py "$@"

# The fake drivers are parsed as the kernel's build would.
kernel=/usr/src/$(dpkg-query --show --showformat '${Depends}' linux-headers-amd64 | cut -d' ' -f1)
includes=()
for directory in {"$kernel","${kernel%-amd64}-common"}/{arch/x86/,}include{,/generated}{,/uapi}; do includes+=(-isystem "$directory"); done
list_files 'tests/qemu/drivers/*.c' | xargs -I{} clang-tidy-22 --quiet {} -- -std=gnu11 -w -nostdinc "${includes[@]}" \
    -D__KERNEL__ -DMODULE -DKBUILD_MODNAME='"driver"' -DCC_USING_FENTRY -include linux/kconfig.h -include linux/compiler_types.h

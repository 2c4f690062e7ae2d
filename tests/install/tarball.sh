#!/usr/bin/env bash
# Checks that the tarball in the directory $1 needs only glibc 2.28, and uses it.
source "$(dirname "$0")/common.sh"

glibc_version=2.28
glibc_libraries='lib(c|m|dl|rt|pthread)\.so\.[0-9]+|ld-linux.*'
# Only these files may need a library of the site's, and ferry starts without them.
declare -A site_libraries=(
    [libferry_opencl.so]='libOpenCL\.so\.1'
    [libferry_hip.so]='lib(amdhip64|hsa-runtime64)\.so\.[0-9]+'
    [ferry-fleet]='libmpi(ch)?\.so\.[0-9]+'
)

check_elf_file() {
    local file=$1 name=${1##*/} dynamic_section highest_version library directory
    highest_version=$({ readelf --version-info --wide "$file" | grep -o 'Name: GLIBC_[^ ]*' || true; } | cut -d_ -f2- | sort -V | tail -1)
    printf '%s\n' "$highest_version" "$glibc_version" | sort -VC || fail "$name needs GLIBC_$highest_version"

    dynamic_section=$(readelf --dynamic --wide "$file")
    while read -r library; do
        [[ $library =~ ^($glibc_libraries|${site_libraries[$name]:-})$ || -e tarball/lib/$library || -e tarball/lib/ferry/$library ]] ||
            fail "$name needs $library, which is not in the tarball"
    done < <(sed -n 's/.*(NEEDED).*\[\(.*\)\]/\1/p' <<<"$dynamic_section")
    while read -r directory; do
        [[ $directory == \$ORIGIN* ]] || fail "$name searches '$directory' for libraries"
    done < <(sed -n 's/.*(R\(UN\)\?PATH).*\[\(.*\)\]/\2/p' <<<"$dynamic_section" | tr : '\n')
}

mkdir tarball
tar -xf "$build"/ferry-*.tar.gz -C tarball --strip-components 1
mapfile -t elf_files < <(find tarball -type f -exec file --no-pad {} + | sed -n 's/: ELF .*//p')
[[ ${elf_files[*]} == *bin/ferry* && ${elf_files[*]} == *libstdc++* ]] || fail "the ELF files are: ${elf_files[*]}"
for file in "${elf_files[@]}"; do check_elf_file "$file"; done
check_tree "$work/tarball"
echo "All ${#elf_files[@]} ELF files of the tarball need only glibc $glibc_version."

#!/usr/bin/env bash
# Installs a build into a temporary prefix and checks it as a user would meet it. It prints TAP.
# Usage: test_install.sh MESON BUILD VERSION PREFIX CKPT (the last only if the command is built)
set -uo pipefail
meson=$1 build=$2 version=$3 configured_prefix=$4
here=$(dirname "$(realpath "$0")")
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch" || exit

"$meson" install -C "$build" --no-rebuild --quiet --destdir "$scratch/root" >&2 || exit
prefix=$scratch/root$configured_prefix
pc=$(find root -name libckpt.pc)
sed -i "s|^prefix=.*|prefix=$prefix|" "$pc"
export PKG_CONFIG_PATH=$scratch/${pc%/*}${PKG_CONFIG_PATH:+:$PKG_CONFIG_PATH}
libdir=$(pkg-config --variable=libdir libckpt)
headers=$(pkg-config --variable=includedir libckpt)
header=$headers/libckpt/store.h # which includes the other
read -ra c <<<"${CC:-cc} -x c -std=c99"
read -ra cxx <<<"${CXX:-c++} -x c++ -std=c++11"

# Fails unless the names on standard input are exactly the header's functions.
are_the_declared_functions() {
    diff <("${c[@]}" -E -P -I"$headers" "$header" | grep -oE '\bckpt_\w+\(' | tr -d '(' | sort) - <<<"$(sort)"
}

version_script_lists_the_declared_functions() {
    grep -oE '\bckpt_\w+' "$here/../../lib/libckpt.map" | are_the_declared_functions
}

shared_library_exports_the_declared_functions_with_versions() {
    nm -D --defined-only "$libdir/libckpt.so" | awk '$2 != "A" { print $3 }' >exported
    sed 's/@@CKPT_.*//' exported | are_the_declared_functions
    [[ $(grep -c @@CKPT_ exported) == $(wc -l <exported) ]]
}

static_library_defines_only_the_declared_functions() {
    nm -g --defined-only "$libdir/libckpt.a" | awk 'NF == 3 { print $3 }' |
        are_the_declared_functions
}

soname_is_libckpt_so_1() {
    readelf -d "$libdir/libckpt.so" | grep -F 'soname: [libckpt.so.1]'
}

structs_have_no_implicit_padding() {
    # Clang lays out only the structs that are used.
    sed -nE 's/^typedef struct (\w+) \{/\1 one_\1;/p' "$headers/libckpt.h" "$header" >structs.c
    [[ -s structs.c ]]
    "${c[@]}" -Wpadded -Werror -I"$headers" -include "$header" -c structs.c
}

reports_its_versions() {
    [[ $("$1") == "header $version, library $version, value 42" ]]
}

# consumer_works LINKAGE COMPILER...: builds and runs consumer.c.
consumer_works() {
    local flags
    if [[ $1 == static ]]; then
        read -ra flags < <(pkg-config --cflags --libs --static libckpt)
        flags=("${flags[@]/#-lckpt/-l:libckpt.a}")
    else
        read -ra flags < <(pkg-config --cflags --libs libckpt)
        export LD_LIBRARY_PATH=$libdir${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
    fi
    "${@:2}" -Wall -Wextra -Wpedantic -Werror "$here/consumer.c" "${flags[@]}" -o consumer
    reports_its_versions ./consumer
}

# has_only_what_it_calls PROGRAM: consumer.c opens no run.
has_only_what_it_calls() {
    [[ $(nm "$1") == *ckpt_version* && $(nm "$1") != *ckpt_run_open* ]]
}

static_flags_drop_what_is_unused() {
    consumer_works static "${c[@]}"
    has_only_what_it_calls consumer
}

# The package is used where --destdir put it, which is not where it was configured to be.
cmake_finds_the_moved_package() {
    cmake -S "$here/cmake" -B cmake -G Ninja -DCMAKE_PREFIX_PATH="$prefix" -DVERSION="$version"
    cmake --build cmake
    reports_its_versions cmake/shared
    reports_its_versions cmake/static
    has_only_what_it_calls cmake/static
    [[ $(readelf -d cmake/shared) == *libckpt.so.1* && $(readelf -d cmake/static) != *libckpt* ]]
}

works_as_a_meson_subproject() {
    cp -r "$here/meson" parent
    cp "$here/consumer.c" parent
    mkdir parent/subprojects
    ln -s "$(realpath "$here/../..")" parent/subprojects/libckpt
    "$meson" setup parent/build parent --force-fallback-for=libckpt
    "$meson" compile -C parent/build consumer
    reports_its_versions parent/build/consumer
    "$meson" introspect --targets parent/build >targets.json
    [[ $(grep -o '"type": "executable"' targets.json | wc -l) == 1 ]]
    [[ $("$meson" introspect --tests parent/build) == '[]' ]]

    # The parent gets the public headers, and none of libckpt's flags.
    local flags
    flags=$(grep '"command".*consumer\.c' parent/build/compile_commands.json)
    [[ $flags == *-std=c99* && $flags == *bindings/cpp* ]]
    [[ ! $flags =~ _GNU_SOURCE|-O2|-Wshadow|libckpt/lib[\ /] ]]
}

command_runs_without_a_library_path() {
    env -u LD_LIBRARY_PATH "$(find root -name ckpt -type f)" --version | grep -F "$version"
}

every_feature_can_be_switched_off() {
    "$meson" setup bare "$here/../.." -Dauto_features=disabled
    "$meson" introspect --targets bare >targets.json
    [[ $(grep -c '"executable"' targets.json) == 0 ]]
}

isal_option_is_accepted_and_ignored() {
    "$meson" setup isal "$here/../.." -Dauto_features=disabled -Disal=enabled
    "$meson" introspect --dependencies isal >dependencies.json
    [[ $(<dependencies.json) == *jansson* && $(<dependencies.json) != *libisal* ]]
}

configures_without_a_cpp_compiler() {
    CXX=false "$meson" setup c-only "$here/../.." -Ddocs=disabled
    "$meson" introspect --installed c-only | grep -F libckpt.hpp
}

count=0

# Runs one test, which fails at its first failing command.
check() {
    local verdict=ok
    (set -e && "$@") >log 2>&1 &
    wait $! || { verdict='not ok' && sed 's/^/# /' log; }
    echo "$verdict $((++count)) - $*"
}

check version_script_lists_the_declared_functions
check shared_library_exports_the_declared_functions_with_versions
check static_library_defines_only_the_declared_functions
check soname_is_libckpt_so_1
check structs_have_no_implicit_padding
for linkage in shared static; do
    check consumer_works $linkage "${c[@]}"
    check consumer_works $linkage "${cxx[@]}"
done
check static_flags_drop_what_is_unused
check cmake_finds_the_moved_package
check works_as_a_meson_subproject
[[ -z ${5:-} ]] || check command_runs_without_a_library_path
check every_feature_can_be_switched_off
check isal_option_is_accepted_and_ignored
check configures_without_a_cpp_compiler
echo "1..$count"

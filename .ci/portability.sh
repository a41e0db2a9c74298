# shellcheck shell=bash
# ./dev test portability: the C tests on other layers, C libraries and processors; a macOS build.

ports=$PWD/build/ports

# Asks the system's own archives for source packages, which few systems enable. The lists are kept
# apart, and none of the system's hooks run.
configure_private_apt() {
    local apt=$ports/apt list parts file
    eval "$(apt-config shell list Dir::Etc::SourceList/f parts Dir::Etc::SourceParts/d)"
    mkdir -p "$apt"/{sources,lists/partial,cache/archives/partial}
    for file in "$list" "$parts"*.list "$parts"*.sources; do
        [[ ! -r $file ]] || sed -E 's/^\s*deb\s/deb-src /; s/^Types:.*/Types: deb-src/I' "$file" \
            >"$apt/sources/${file##*/}"
    done
    cat >"$apt/apt.conf" <<END
Dir::Etc::SourceList "/dev/null";
Dir::Etc::SourceParts "$apt/sources";
Dir::State::Lists "$apt/lists";
Dir::Cache "$apt/cache";
Acquire::Retries "5";
#clear APT::Update;
END
}

# A mirror may lack the source of an update. Any version will do, so each is tried in turn.
fetch_source() {
    local version
    for version in $(apt-cache -c "$ports/apt/apt.conf" showsrc --only-source "$1" |
        sed -n 's/^Version: //p' | sort -uV); do
        quietly apt-get -qq -c "$ports/apt/apt.conf" source --only-source "$1=$version" && return
    done
    say "apt's archives gave no source package of $1" >&2
    return 1
}

# Debian does not package these three for musl or macOS, so each port compiles its own.
fetch_sources() {
    [[ ! $ports/sources -nt .ci/portability.sh ]] || return 0
    say "fetching the sources of jansson, zlib and CMocka with apt-get"
    rm -rf "$ports" build/port-*
    configure_private_apt
    apt-get -qq -c "$ports/apt/apt.conf" update ||
        say "some source lists could not be fetched; trying those at hand"
    mkdir "$ports/unpacking"
    (cd "$ports/unpacking" && fetch_source jansson && fetch_source zlib && fetch_source cmocka)
    rm -rf "$ports/apt"
    mv "$ports/unpacking" "$ports/sources"
}

# describe PORT NAME VERSION: writes a library's file for pkg-config.
describe() {
    cat >"$ports/$1/$2.pc" <<END
Name: $2
Description: $2 for $1
Version: $3
Cflags: -I\${pcfiledir}/include
Libs: -L\${pcfiledir} -l$2
END
}

# dependency PORT COMPILER NAME VERSION ARGUMENT...: compiles a static library for pkg-config.
dependency() {
    local prefix=$ports/$1 name=$3
    mkdir -p "$prefix/$name"
    (cd "$prefix/$name" && quietly "$2" -c -O1 -fPIC -w -I../include "${@:5}" &&
        "${AR:-ar}" rcs "../lib$name.a" ./*.o) || return
    describe "$1" "$name" "$4"
}

# Their own build systems would take longer to probe the system than it takes to compile them.
# Unless fdopen is a macro, zlib 1.2 takes macOS for the classic Mac OS, and defines it away.
build_dependencies() {
    local prefix=$ports/$1 jansson zlib cmocka
    [[ ! -f $prefix/cmocka.pc ]] || return 0
    jansson=("$ports"/sources/jansson-*/src)
    zlib=("$ports"/sources/zlib-*/)
    cmocka=("$ports"/sources/cmocka-*/)
    mkdir -p "$prefix/include"
    printf '#define HAVE_%s 1\n' STDINT_H UNISTD_H SCHED_H SCHED_YIELD ATOMIC_BUILTINS \
        >"$prefix/include/jansson_private_config.h"
    cp "${jansson[0]}/jansson.h" "$(pkg-config --variable=includedir jansson)/jansson_config.h" \
        "${zlib[0]}"/{zlib,zconf}.h "${cmocka[0]}/include/cmocka.h" "$prefix/include" &&
        dependency "$@" jansson "$(pkg-config --modversion jansson)" "${jansson[0]}"/*.c \
            -DHAVE_CONFIG_H &&
        dependency "$@" zlib "$(pkg-config --modversion zlib)" -DHAVE_UNISTD_H -Dfdopen=fdopen \
            "${zlib[0]}"/{adler32,compress,crc32,deflate,inf*,trees,uncompr,zutil}.c &&
        dependency "$@" cmocka "$(pkg-config --modversion cmocka)" "${cmocka[0]}/src/cmocka.c" \
            -I"${cmocka[0]}/include" \
            -DHAVE_{INTTYPES_H,SIGNAL_H,STRINGS_H,SIGLONGJMP,STRSIGNAL,GCC_THREAD_LOCAL_STORAGE}
}

# run_port NAME SUITES OPTION...: builds the tests of one port and nothing else, and runs them.
# Having malloc fill each buffer is slow, and the other builds do that already.
run_port() {
    local suites
    read -ra suites <<<"$2"
    say "building in build/$1"
    configure "$1" -Dauto_features=disabled -Dtests=enabled -Dbuildtype=plain "${@:3}" &&
        MALLOC_PERTURB_=0 meson_tests "$1" "${suites[@]/#/--suite=}" --timeout-multiplier=3
}

# in_memory COMMAND...: has its tests work on tmpfs if that has room, since most wait for the disk.
in_memory() {
    local folder status=0
    if (($(df --output=avail --block-size=1G /dev/shm | tail -n 1) < 4)); then
        "$@"
        return
    fi
    folder=$(mktemp -d /dev/shm/ckpt-port-XXXXXX) || return
    CKPT_SCRATCH=$folder "$@" || status=1
    rm -rf "$folder"
    return $status
}

posix_port() {
    CC=clang run_port port-posix 'unit crash' -Ds3=enabled -Doptimization=1 -Dc_args=-DCKPT_OS_POSIX
}

# Without _GNU_SOURCE, the C library's headers hide what POSIX.1-2008 does not have.
uses_only_posix() {
    on_files 'lib/*.c' 'bindings/cli/*.c' -- -n 40 -P "$(nproc)" clang -fsyntax-only -std=c11 \
        -Werror -DCKPT_OS_POSIX -D_XOPEN_SOURCE=700 -include .ci/beyond_posix_2008.h -Iinclude -Ilib
}

# cross_file NAME COMPILER SYSTEM PROCESSOR [EMULATOR]: describes a port to meson.
cross_file() {
    cat >"$ports/$1.ini" <<END
[binaries]
c = '$2'
ar = '${AR:-ar}'
objcopy = 'objcopy'
strip = 'strip'
pkg-config = 'pkg-config'
pkgconfig = 'pkg-config' # before meson 1.3
${5:+"exe_wrapper = '$5'"}
[properties]
pkg_config_libdir = '$ports/$1'
needs_exe_wrapper = $([[ ${5:-} || $3 != linux ]] && echo true || echo false)
[host_machine]
system = '$3'
cpu_family = '$4'
cpu = '$4'
endian = 'little'
END
}

# cross_port NAME COMPILER PROCESSOR [EMULATOR]: static programs need no loader for their target.
cross_port() {
    build_dependencies "$1" "$2" || return
    cross_file "$1" "$2" linux "${@:3}"
    run_port "port-$1" quick --cross-file "$ports/$1.ini" -Dc_link_args=-static
}

# zig_tool NAME ARGUMENT...: makes a program of a zig command, for what takes only one word.
zig_tool() {
    local zig
    zig=$(python -c 'import ziglang; print(ziglang.__path__[0])')/zig
    printf '#!/bin/sh\nZIG_GLOBAL_CACHE_DIR=%q exec %q %s "$@"\n' "$ports/macos/cache" "$zig" \
        "$*" >"$ports/macos/$1"
    chmod +x "$ports/macos/$1"
}

# Nothing here can run the result. libcurl's headers are the same on every system.
macos_build() (
    local prefix=$ports/macos root=$PWD
    use_venv zig
    mkdir -p "$prefix/include"
    zig_tool cc -target aarch64-macos
    zig_tool ar
    AR=$prefix/ar
    build_dependencies macos "$prefix/cc" || exit
    cp -r "$(pkg-config --variable=includedir libcurl)/curl" "$prefix/include"
    describe macos libcurl "$(pkg-config --modversion libcurl)"
    cross_file macos "$prefix/cc" darwin aarch64
    say "building in build/port-macos"
    rm -rf build/port-macos
    cd "$prefix" || exit # zig leaves an a.o wherever meson asks what it is
    quietly meson setup "$root/build/port-macos" "$root" --cross-file "$prefix.ini" -Dwerror=true \
        -Dauto_features=disabled -D{s3,cli,examples}=enabled -Dbuildtype=plain &&
        quietly ninja -C "$root/build/port-macos"
)

# The default processor signs pointers, which is slow to emulate. And glib's own allocator can stay
# locked in the child of a fork, which hangs qemu 7.
emulated_port() {
    local slow=a_tensor_past_4_gib_streams
    say "leaving out $slow: an emulator is too slow to checksum 4 GiB twice"
    QEMU_CPU=cortex-a72 G_SLICE=always-malloc CKPT_SKIP_TEST=$slow \
        cross_port aarch64 aarch64-linux-gnu-gcc aarch64 qemu-aarch64
}

# test_portability PACKAGE...: takes the packages that an ordinary build of the tests needs.
test_portability() {
    need "$@" git clang musl-tools dpkg-dev libcurl4-openssl-dev python3-venv
    fetch_sources
    step uses_only_posix
    step macos_build
    step in_memory posix_port
    step cross_port musl musl-gcc "$(uname -m)"
    if [[ $(uname -m) == aarch64 ]]; then
        step cross_port aarch64 gcc aarch64
    else
        need gcc-aarch64-linux-gnu libc6-dev-arm64-cross qemu-user
        step emulated_port
    fi
}

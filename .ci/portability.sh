# shellcheck shell=bash
# ./dev test portability: the C tests with another compiler, C library and processor.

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

# Debian does not package these three for musl, so each port compiles its own.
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

# dependency PORT COMPILER NAME VERSION ARGUMENT...: compiles a static library for pkg-config.
dependency() {
    local prefix=$ports/$1 name=$3
    mkdir -p "$prefix/$name"
    (cd "$prefix/$name" && quietly "$2" -c -O1 -fPIC -w -I../include "${@:5}" &&
        ar rcs "../lib$name.a" ./*.o) || return
    cat >"$prefix/$name.pc" <<END
Name: $name
Description: $name for $1
Version: $4
Cflags: -I\${pcfiledir}/include
Libs: -L\${pcfiledir} -l$name
END
}

# Their own build systems would take longer to probe the system than it takes to compile them.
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
        dependency "$@" zlib "$(pkg-config --modversion zlib)" -DHAVE_UNISTD_H \
            "${zlib[0]}"/{adler32,compress,crc32,deflate,inf*,trees,uncompr,zutil}.c &&
        dependency "$@" cmocka "$(pkg-config --modversion cmocka)" "${cmocka[0]}/src/cmocka.c" \
            -I"${cmocka[0]}/include" \
            -DHAVE_{INTTYPES_H,SIGNAL_H,STRINGS_H,SIGLONGJMP,STRSIGNAL,GCC_THREAD_LOCAL_STORAGE}
}

# run_port NAME OPTION...: builds and runs the tests of one port, and nothing else.
run_port() {
    say "building in build/$1"
    configure "$@" -Dauto_features=disabled -Dtests=enabled -Dbuildtype=plain &&
        meson_tests "$1" --suite quick --timeout-multiplier=3
}

clang_port() {
    CC=clang run_port port-clang
}

# cross_port NAME COMPILER PROCESSOR [EMULATOR]: static programs need no loader for their target.
cross_port() {
    build_dependencies "$1" "$2" || return
    cat >"$ports/$1.ini" <<END
[binaries]
c = '$2'
ar = 'ar'
objcopy = 'objcopy'
strip = 'strip'
pkg-config = 'pkg-config'
pkgconfig = 'pkg-config' # before meson 1.3
${4:+"exe_wrapper = '$4'"}
[built-in options]
c_link_args = ['-static']
[properties]
pkg_config_libdir = '$ports/$1'
needs_exe_wrapper = $([[ ${4:-} ]] && echo true || echo false)
[host_machine]
system = 'linux'
cpu_family = '$3'
cpu = '$3'
endian = 'little'
END
    run_port "port-$1" --cross-file "$ports/$1.ini"
}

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
    need "$@" clang musl-tools dpkg-dev
    fetch_sources
    step clang_port
    step cross_port musl musl-gcc "$(uname -m)"
    if [[ $(uname -m) == aarch64 ]]; then
        step cross_port aarch64 gcc aarch64
    else
        need gcc-aarch64-linux-gnu libc6-dev-arm64-cross qemu-user
        step emulated_port
    fi
}

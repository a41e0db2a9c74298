# shellcheck shell=bash
# What the commands of ./dev are made of: system packages, venvs, build folders and steps.

# What `./dev test all` runs, and .ci/run too.
# shellcheck disable=SC2034
test_parts=(faults sanitizers frameworks remote portability vendoring versions)

say() {
    echo "dev: $*"
}

# Shows a command's output only if it fails.
quietly() {
    local output
    output=$("$@" 2>&1) || { echo "$output" >&2 && return 1; }
}

# Whether what a Debian package provides is here, however it was installed.
present() {
    case $1 in
    abigail-tools) command -v abidiff ;;
    dpkg-dev) command -v dpkg-source || ! command -v dpkg ;;
    gcc-aarch64-linux-gnu) command -v aarch64-linux-gnu-gcc ;;
    libc6-dev-arm64-cross) [[ -f $(aarch64-linux-gnu-gcc -print-file-name=libc.a) ]] ;;
    llvm) command -v llvm-ar ;;
    musl-tools) command -v musl-gcc ;;
    qemu-user) command -v qemu-aarch64 ;;
    ninja-build) command -v ninja ;;
    python3-venv) python3 -c 'import ensurepip' ;;
    libclang-rt-dev) compgen -G "$(clang -print-runtime-dir)/libclang_rt.fuzzer*" ;;
    libcmocka-dev) pkg-config --exists cmocka ;;
    libcurl3-gnutls) python3 -c 'import ctypes; ctypes.CDLL("libcurl-gnutls.so.4")' ;;
    libcurl4-openssl-dev) pkg-config --exists libcurl ;;
    libdlpack-dev) cc -E -include dlpack/dlpack.h -xc /dev/null ;;
    libjansson-dev) pkg-config --exists jansson ;;
    liblua5.[1-4]*-dev) pkg-config --exists "${1:3:6}" ;;
    libluajit-5.1-dev) pkg-config --exists luajit ;;
    libopenmpi-dev) pkg-config --exists ompi-c ;;
    locales) test -f /usr/share/i18n/locales/ps_AF ;;
    lua-busted) command -v busted ;;
    lua-check) command -v luacheck ;;
    openmpi-bin) command -v ompi_info && command -v mpirun ;;
    util-linux) command -v unshare ;;
    zlib1g-dev) pkg-config --exists zlib ;;
    *) command -v "$1" ;;
    esac >/dev/null 2>&1
}

# in_turn NAME COMMAND...: waits for any other ./dev that holds this lock. macOS has no flock.
in_turn() {
    mkdir -p build
    {
        ! command -v flock >/dev/null || flock 9
        "${@:2}" 9>&-
    } 9>"build/$1.lock"
}

# need PACKAGE...: installs those that are missing.
need() {
    local package missing=()
    for package; do
        present "$package" || missing+=("$package")
    done
    ((${#missing[@]})) || return 0
    if ! command -v apt-get >/dev/null; then
        say "install your system's equivalents of these Debian packages: ${missing[*]}" >&2
        return 1
    fi
    in_turn packages apt_install "${missing[@]}"
}

apt_install() {
    local apt=(env DEBIAN_FRONTEND=noninteractive apt-get -qq)
    ((EUID == 0)) || apt=(sudo "${apt[@]}")
    say "installing with apt-get: $*"
    "${apt[@]}" update || say "some package lists could not be updated; trying those at hand"
    quietly "${apt[@]}" install --yes --no-install-recommends "$@"
}

# use_venv NAME: puts the packages of .ci/requirements/NAME.txt first on PATH.
use_venv() {
    in_turn "venv-$1" make_venv "$1"
    PATH=$PWD/build/venv-$1/bin:$PATH
}

make_venv() {
    local venv=$PWD/build/venv-$1 requirements=.ci/requirements/$1.txt
    if ! cmp -s "$requirements" "$venv/requirements.txt"; then
        say "installing $requirements into build/venv-$1"
        "${DEV_PYTHON:-python3}" -m venv --clear "$venv"
        quietly "$venv/bin/pip" install -r "$requirements"
        cp "$requirements" "$venv/requirements.txt"
    fi
}

# install_overlay NAME: puts just the packages of .ci/requirements/NAME.txt into build/NAME, which
# a test can put on PYTHONPATH to have them in place of the venv's.
install_overlay() {
    local requirements=.ci/requirements/$1.txt
    ! cmp -s "$requirements" "build/$1/requirements.txt" || return 0
    say "installing $requirements into build/$1"
    rm -rf "build/${1:?}"
    quietly pip install --no-deps --target "build/$1" -r "$requirements"
    cp "$requirements" "build/$1/requirements.txt"
}

# use_programs NAME: puts the programs of .ci/requirements/NAME.txt, from conda-forge, last on PATH.
use_programs() {
    local prefix=$PWD/build/$1 requirements=.ci/requirements/$1.txt
    if ! cmp -s "$requirements" "$prefix/requirements.txt"; then
        if ! command -v micromamba >/dev/null; then
            say "$requirements needs micromamba on PATH: install your system's package of it," \
                "or unpack bin/micromamba from conda-forge's package of that name" >&2
            return 1
        fi
        say "installing $requirements into build/$1"
        rm -rf "$prefix"
        quietly micromamba create --yes --root-prefix "$PWD/build/mamba" --prefix "$prefix" \
            --override-channels --channel conda-forge --file "$requirements"
        cp "$requirements" "$prefix/requirements.txt"
    fi
    PATH=$PATH:$prefix/bin
}

# configure NAME OPTION...: sets up build/NAME with these meson options.
configure() {
    local again=()
    # meson refuses an option that is newer than the folder.
    [[ meson_options.txt -ot build/$1/build.ninja ]] || rm -rf "build/${1:?}"
    [[ ! -f build/$1/build.ninja ]] || again=(--reconfigure)
    quietly meson setup "${again[@]}" "build/$1" "${@:2}"
}

# build NAME OPTION...: sets up build/NAME, and compiles it.
build() {
    say "building in build/$1"
    configure "$@"
    quietly ninja -C "build/$1"
}

# on_files PATTERN... -- COMMAND...: has xargs run the command on the tracked files that match.
on_files() {
    local patterns=()
    while [[ $1 != -- ]]; do
        patterns+=("$1")
        shift
    done
    git ls-files -z -- "${patterns[@]}" | xargs -0 -r "${@:2}"
}

failed_steps=()

# step COMMAND...: runs a check whose failure does not stop the next ones.
step() {
    say "$*"
    "$@" || failed_steps+=("$*")
}

# Names the steps that failed, and fails if there are any.
report_steps() {
    ((${#failed_steps[@]})) || return 0
    printf 'dev: FAILED: %s\n' "${failed_steps[@]}" >&2
    return 1
}

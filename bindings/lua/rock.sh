#!/usr/bin/env bash
# Builds the module for the Lua that luarocks has chosen. Usage: rock.sh LUA_HEADERS DESTINATION
set -euo pipefail
cd "$(dirname "$0")/../.."
headers=$1 destination=$2 build=build/rock

refuse() {
    echo "ckpt needs Lua 5.3, Lua 5.4 or LuaJIT, but $*" >&2
    exit 1
}

# Lua 5.5 computes LUA_VERSION_NUM, and some lua.h only include another, so the compiler is asked.
number=$(printf '#include <lua.h>\nLUA_VERSION_NUM\n' | eval "$CC" '-E -P -I"$headers" -' | tail -1)
version=$((number / 100)).$((number % 100))
if [[ $version == 5.1 && ! -f $headers/luajit.h ]]; then
    # Distributions give LuaJIT the rocks of Lua 5.1, for which luarocks finds the wrong headers.
    headers=$(pkg-config --variable=includedir luajit 2>/dev/null) ||
        refuse "this is Lua 5.1; choose another with --lua-version, or install LuaJIT's headers"
    echo "ckpt is built for LuaJIT, which shares the rocks of Lua 5.1. Lua 5.1 cannot load it."
elif [[ $version != 5.[134] ]]; then
    refuse "this is Lua $version; choose another with --lua-version"
fi

meson setup $build -Dbuildtype=release -Dauto_features=auto -D{cli,cpp,docs,examples,tests}=disabled
ninja -C $build lib/libckpt.a
libckpt=$(pkg-config --static --libs $build/meson-uninstalled/libckpt-uninstalled.pc)

mkdir -p "$destination"
# Each of these variables is a list of words, in the shell's quoting.
eval "$CC $CFLAGS" '-shared -fvisibility=hidden -Wl,--exclude-libs,ALL -Iinclude -I"$headers"' \
    'bindings/lua/*.c -o "$destination/ckpt.so"' "$libckpt"

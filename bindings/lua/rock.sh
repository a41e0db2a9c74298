#!/usr/bin/env bash
# Builds the module for the Lua that luarocks has chosen. Usage: rock.sh LUA_HEADERS DESTINATION
set -euo pipefail
cd "$(dirname "$0")/../.."
headers=$1 destination=$2 build=build/rock

# Distributions give LuaJIT the rocks of Lua 5.1, for which luarocks finds the wrong headers.
if [[ ! -f $headers/luajit.h ]] && grep -q 'LUA_VERSION_NUM\s*501' "$headers/lua.h"; then
    headers=$(pkg-config --print-errors --variable=includedir luajit)
fi

meson setup $build -Dauto_features=disabled -Ds3=auto -Dbuildtype=release
ninja -C $build lib/libckpt.a
libckpt=$(pkg-config --static --libs $build/meson-uninstalled/libckpt-uninstalled.pc)

mkdir -p "$destination"
# Each of these variables is a list of words, in the shell's quoting.
eval "$CC $CFLAGS" '-shared -fvisibility=hidden -Wl,--exclude-libs,ALL -Iinclude -I"$headers"' \
    'bindings/lua/*.c -o "$destination/ckpt.so"' "$libckpt"

#!/usr/bin/env bash
# Checks that a loop saves and exports, and that running it again resumes. Usage: test_loop.sh LOOP
set -euxo pipefail
loop=$(realpath "$1")
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"

"$loop"
mv release first
rm -r out/checkpoint-500
"$loop"
cmp first/model.safetensors release/model.safetensors

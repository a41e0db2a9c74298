#!/usr/bin/env bash
# Checks that a loop exports, resumes, and warns of damage alone. Usage: test_loop.sh LOOP
set -euxo pipefail
loop=$(realpath "$1")
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"

"$loop" 2>log
[[ ! -s log ]]
mv release first
rm -r out/checkpoint-500
"$loop"
cmp first/model.safetensors release/model.safetensors

# A finished run has nothing to do.
"$loop" 2>log
[[ ! -s log ]]

truncate --size=100 out/checkpoint-500/model.safetensors
"$loop" 2>log
grep '^ckpt: warning: .*checkpoint-500.*; resuming from step 400$' log
cmp first/model.safetensors release/model.safetensors

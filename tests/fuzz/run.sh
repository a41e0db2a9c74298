#!/usr/bin/env bash
# Usage: run.sh PROGRAM RUNS [SECONDS]. Fuzzes from the seeds that the program makes: RUNS inputs
# with a fixed random seed, or for SECONDS with a new one. An input that fails is kept beside it.
set -euo pipefail
program=$(realpath "$1")
extent=(-seed=1 "-runs=$2")
[[ -z ${3:-} ]] || extent=("-max_total_time=$3")

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
mkdir corpus
if ! "$program" "${extent[@]}" -max_len=4096 -timeout=60 -malloc_limit_mb=256 -reload=0 \
    -artifact_prefix="$program-" corpus 2>log; then
    tail -n 80 log
    exit 1
fi
grep DONE log

#!/usr/bin/env bash
# Kills train.c part-way, resumes it, and fails unless it ends exactly as an undisturbed run does.
# Usage: demo.sh TRAIN CKPT FOLDER (what an earlier demo left in FOLDER is replaced)
set -euo pipefail
train=$(realpath "$1")
PATH=$(dirname "$train"):$(dirname "$(realpath "$2")"):$PATH
mkdir -p "$3"
cd "$3"
rm -rf run undisturbed release resumed.log
kill_after=4000 last=12000

tell() {
    printf '\n== %s\n' "$*"
}

show() {
    echo "\$ $*"
    "$@"
}

fail() {
    echo "demo: $*" >&2
    exit 1
}

tell "Train a small network with Adam, and kill it with SIGKILL after step $kill_after."
echo '$ train run'
exec {progress}< <(exec "$train" run)
trainer=$!
while read -r -u "$progress" line; do
    echo "$line"
    [[ $line != "saved step $kill_after,"* ]] || kill -KILL "$trainer"
done
status=0
wait "$trainer" || status=$?
[[ $status == 137 && ! -e run/checkpoint-$last ]] || fail "train was not killed part-way"
echo "Killed"

tell "Run the same command again. It resumes with its weights, moments and random numbers."
show train run | tee resumed.log
grep -q '^starting from step [1-9]' resumed.log || fail "train started afresh"

tell "The run has kept its last two checkpoints and its best three."
show ckpt ls run

tell "Export the best as a plain safetensors model."
show ckpt export run release --step best
show ckpt inspect release

tell "Train once more without a kill, and compare the final weights and optimizer state."
echo '$ train undisturbed'
train undisturbed | tail -n 1
for file in "checkpoint-$last"/{model,optimizer}.safetensors; do
    show cmp "run/$file" "undisturbed/$file" || fail "the resumed run ended differently"
done

tell "They are equal bit for bit. The files are in $3."

#!/usr/bin/env bash
# Runs the MPI example under Open MPI. Usage: test_mpi.sh CASE EXAMPLE KILLABLE_EXAMPLE CKPT
set -euxo pipefail
example=$(realpath "$2") killable=$(realpath "$3") ckpt=$(realpath "$4")
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"

# The ranks share memory, and the launcher reaches them by loopback.
export OMPI_MCA_pml=ob1 OMPI_MCA_btl=self,vader OMPI_MCA_oob_tcp_if_include=lo
export OMPI_MCA_btl_vader_single_copy_mechanism=none OMPI_MCA_mpi_yield_when_idle=1
export OMPI_MCA_odls_base_sigkill_timeout=0 TMPDIR=$scratch

# launch RANKS PROGRAM FOLDER LAST_STEP
launch() {
    mpirun --allow-run-as-root --oversubscribe --bind-to none -n "$@" </dev/null
}

same_checkpoints() {
    [[ $(cd "$1" && echo *) == "$(cd "$2" && echo *)" ]]
    for file in "$1"/*.safetensors; do
        cmp "$file" "$2/${file##*/}"
    done
}

an_interrupted_run_ends_on_the_same_bits() {
    launch 4 "$example" undisturbed 60
    launch 4 "$example" run 30
    launch 4 "$example" run 60 >log
    grep '^starting from step 30:' log
    same_checkpoints {run,undisturbed}/checkpoint-60
    if cmp run/checkpoint-60/rng.rank-0000{2,3}.safetensors; then
        return 1
    fi
}

four_ranks_resume_on_three_then_one_then_two() {
    local step=20 saved
    launch 4 "$example" run $step >log
    for ranks in 3 1 2; do
        saved=$(grep -o "step $step: .*" log)
        launch $ranks "$example" run $((step += 20)) >log
        grep -Fx "starting from $saved" log
        "$ckpt" verify run
    done
}

# Each victim dies in the save of step 40, before it is committed.
a_rank_killed_in_a_save_loses_nothing() {
    launch 4 "$example" undisturbed 40
    launch 4 "$example" run 20
    for victim in 2:1 3:3 0:4; do
        if KILL_RANK=${victim%:*} KILL_AT_SYNC=${victim#*:} launch 4 "$killable" run 40 2>log; then
            return 1
        fi
        grep "rank ${victim%:*} .*signal 9" log
        [[ $(echo run/*) == run/checkpoint-20 ]]
        "$ckpt" verify run
    done
    launch 4 "$example" run 40 >log
    grep '^starting from step 20:' log
    same_checkpoints {run,undisturbed}/checkpoint-40
    [[ -z $(find run/.ckpt -name '*.safetensors') ]]
}

the_command_verifies_and_exports_what_ranks_saved() {
    launch 4 "$example" run 20
    "$ckpt" verify run
    "$ckpt" export run release --step 20
    "$ckpt" diff release run/checkpoint-20/model.safetensors
    "$ckpt" export run moments --step 20 --item optimizer
    for file in run/checkpoint-20/optimizer.rank-0000{0..3}.safetensors; do
        tail -c 1000 "$file"
    done | cmp - <(tail -c 4000 moments/model.safetensors)

    file=run/checkpoint-20/optimizer.rank-00002.safetensors
    printf 'oops' | dd of="$file" bs=4 seek=$(($(wc -c <"$file") / 4 - 1)) conv=notrunc
    if "$ckpt" verify run >log 2>&1; then
        return 1
    fi
    grep optimizer.rank-00002 log
}

"$1"

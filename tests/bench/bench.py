"""Measures libckpt beside its peers, and says which targets it meets."""

import argparse
import os
import shutil
import statistics
import sys
import tempfile
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from pathlib import Path

import libckpt
import safetensors.torch
from averaging import COLD_AVERAGE, SOURCES, WARM_AVERAGE, Averager, write_sources
from compressing import (
    CKPTZ,
    COMPRESS,
    SIZE_TARGETS,
    ZLIB,
    ckptz_turn,
    fractions_kept,
    real_gpt2,
    zlib_turn,
)
from contestants import (
    MANY_LIST,
    MANY_LOAD,
    MANY_SAVE,
    Contestant,
    Cost,
    DistributedCheckpoint,
    DropIn,
    Libckpt,
    Native,
    Safetensors,
    TorchSave,
    cache,
    evict,
)
from stalling import (
    ASYNC_SAVE,
    BORROWING,
    COPYING,
    STALL,
    Background,
    async_save_turn,
    trainer_state,
)
from sweeping import FEW_RUNS, MANY_RUNS, RUNS, SWEEP, sweep_turn, write_runs
from workloads import gpt2, gpt2_with_adam, many_small

SAVE, COLD, WARM = "durable save", "cold load", "warm load"
LIBCKPT, PYTHON, SAFETENSORS = "libckpt (C)", "libckpt (Python)", "safetensors"
BARE, LIMIT = "bare direct I/O", "the device's limit"
TORCH_LOOP = "a torch loop"

# In this job, the first contestant is at least this many times as fast as the second.
SPEED_TARGETS = [
    (SAVE, LIBCKPT, BARE, 0.9),
    (SAVE, LIBCKPT, LIMIT, 0.9),
    (SAVE, LIBCKPT, SAFETENSORS, 2.0),
    (COLD, LIBCKPT, BARE, 0.9),
    (COLD, LIBCKPT, LIMIT, 0.9),
    (COLD, LIBCKPT, SAFETENSORS, 1.6),
    (WARM, LIBCKPT, SAFETENSORS, 1.2),
    (SAVE, PYTHON, SAFETENSORS, 2.0),
    (COLD, PYTHON, SAFETENSORS, 1.6),
    (WARM, PYTHON, SAFETENSORS, 1.2),
    (MANY_LIST, PYTHON, SAFETENSORS, 3.0),
    (MANY_SAVE, PYTHON, SAFETENSORS, 3.0),
    (MANY_LOAD, PYTHON, SAFETENSORS, 2.0),
    (COLD_AVERAGE, LIBCKPT, TORCH_LOOP, 2.0),
    (WARM_AVERAGE, LIBCKPT, TORCH_LOOP, 2.0),
    (SWEEP, MANY_RUNS, FEW_RUNS, 1 / 12),
    (STALL, COPYING, ASYNC_SAVE, 4.0),
    (STALL, BORROWING, ASYNC_SAVE, 50.0),
    (COMPRESS, CKPTZ, ZLIB, 10.0),
]
MEMORY_TARGET_MB = 64

Results = dict[str, dict[str, list[Cost]]]  # By job, and then by contestant.
Turn = Callable[[Path], dict[str, Cost]]  # Does some jobs in an empty folder.


def save_and_load(contestant: Contestant, folder: Path) -> dict[str, Cost]:
    costs = {SAVE: contestant.save(folder)}
    evict(folder)
    costs[COLD] = contestant.load(folder)
    cache(folder)
    costs[WARM] = contestant.load(folder)
    return costs


def race(turns: dict[str, Turn], folder: Path, rounds: int) -> Results:
    """Alternates the contestants, so that a slow spell of the machine falls on them all."""
    results: Results = defaultdict(lambda: defaultdict(list))
    for number in range(rounds + 1):
        print(f"round {number} of {rounds}" if number else "warm-up", file=sys.stderr)
        for name, turn in turns.items():
            folder.mkdir()
            os.sync()  # No contestant pays for the writes and deletions of the one before.
            for job, cost in turn(folder).items():
                if number:
                    results[job][name].append(cost)
            shutil.rmtree(folder)
    return results


def print_table(head: list[str], rows: list[list[str]]) -> None:
    widths = [max(map(len, column)) for column in zip(head, *rows, strict=True)]
    print()
    for row in [head, ["-" * width for width in widths], *rows]:
        print("|", " | ".join(map(str.ljust, row, widths)), "|")


def verdict(met: bool) -> str:
    return "met" if met else "MISSED"


def times_as_fast(ratio: float) -> str:
    return f"{ratio:.2f}x" if ratio >= 0.2 else f"1/{1 / ratio:.1f}"


def best(costs: list[Cost]) -> float:
    return min(cost.seconds for cost in costs)


def median(costs: list[Cost]) -> float:
    return statistics.median(cost.seconds for cost in costs)


def print_times(results: Results) -> None:
    rows = []
    for job, by_contestant in results.items():
        for name, costs in by_contestant.items():
            rows.append([job, name, f"{best(costs):.3f}", f"{median(costs):.3f}"])
    print_table(["Job", "Contestant", "Best (s)", "Median (s)"], rows)


def print_ratios(results: Results) -> None:
    rows = []
    for job, ours, peer, target in SPEED_TARGETS:
        if job not in results:
            continue
        ratios = [pick(results[job][peer]) / pick(results[job][ours]) for pick in (best, median)]
        figures = [times_as_fast(ratio) for ratio in (*ratios, target)]
        rows.append([job, f"{ours} against {peer}", *figures, verdict(ratios[0] >= target)])
    print_table(["Job", "Speed of", "By best", "By median", "Target", "Verdict"], rows)


def print_memory(results: Results) -> None:
    rows = []
    for job, by_contestant in results.items():
        for name in (LIBCKPT, TORCH_LOOP):
            if name in by_contestant:
                peak = max(cost.extra_bytes for cost in by_contestant[name]) / 1e6
                judged = [str(MEMORY_TARGET_MB), verdict(peak <= MEMORY_TARGET_MB)]
                rows.append([job, name, f"{peak:.1f}", *(judged if name == LIBCKPT else ["", ""])])
    if rows:
        print_table(["Job", "Contestant", "Most extra memory (MB)", "Target", "Verdict"], rows)


def measure_files(arguments: argparse.Namespace, scratch: Path) -> Results:
    tensors = gpt2_with_adam(arguments.shrink)
    total_bytes = sum(tensor.nbytes for tensor in tensors.values())
    workload = scratch / "workload.safetensors"
    safetensors.torch.save_file(tensors, workload)

    native = Native(arguments.native, workload)
    contestants = {
        LIBCKPT: native,
        PYTHON: Libckpt(tensors),
        BARE: Native(arguments.native, workload, prefix="bare-"),
        LIMIT: Native(arguments.native, workload, prefix="limit-"),
        SAFETENSORS: Safetensors(tensors),
        "torch.save": TorchSave(tensors),
        "torch.distributed.checkpoint": DistributedCheckpoint(tensors),
    }
    turns = {name: partial(save_and_load, contestant) for name, contestant in contestants.items()}
    results = race(turns, scratch / "turn", arguments.rounds)
    del results[WARM][BARE], results[WARM][LIMIT]  # Direct I/O never uses the cache.
    results["save into a run"] = {LIBCKPT: [native.run("commit", scratch / "run")]}
    results["export as BF16"] = {LIBCKPT: [native.run("export", scratch / "run")]}
    print(f"files: {len(tensors)} tensors, {total_bytes / 1e9:.2f} GB")
    return results


def measure_many(arguments: argparse.Namespace, scratch: Path) -> Results:
    many = many_small(arguments.shrink)
    packages = {PYTHON: libckpt, SAFETENSORS: safetensors}
    turns = {name: DropIn(package, many).take_turn for name, package in packages.items()}
    print(f"many: {len(many)} tensors")
    return race(turns, scratch / "turn", arguments.rounds)


def measure_average(arguments: argparse.Namespace, scratch: Path) -> Results:
    sources = scratch / "sources"
    write_sources(sources, arguments.shrink)
    turns = {
        LIBCKPT: Averager(sources, arguments.native).take_turn,
        TORCH_LOOP: Averager(sources).take_turn,
    }
    print(f"average: {SOURCES} files of {next(sources.iterdir()).stat().st_size / 1e6:.0f} MB")
    return race(turns, scratch / "turn", arguments.rounds)


def measure_sweep(arguments: argparse.Namespace, scratch: Path) -> Results:
    counts = {name: max(1, count // arguments.shrink) for name, count in RUNS.items()}
    turns: dict[str, Turn] = {}
    for name, count in counts.items():
        write_runs(scratch / name, count)
        turns[name] = partial(sweep_turn, arguments.native, scratch / name)
    print(f"sweep: {counts[MANY_RUNS]} and {counts[FEW_RUNS]} runs")
    return race(turns, scratch / "turn", arguments.rounds)


def measure_stall(arguments: argparse.Namespace, scratch: Path) -> Results:
    state = trainer_state(gpt2(arguments.shrink))
    turns: dict[str, Turn] = {ASYNC_SAVE: partial(async_save_turn, state)}
    for name in (COPYING, BORROWING):
        run = libckpt.Run(scratch / name, keep_last=1)
        turns[name] = Background(run, state, copy=name == COPYING).take_turn
    return race(turns, scratch / "turn", arguments.rounds)


def measure_compression(arguments: argparse.Namespace, scratch: Path) -> Results:
    tensors, rows = real_gpt2(), []
    for dtype, target in SIZE_TARGETS.items():
        ours, zstd = fractions_kept({name: t.to(dtype) for name, t in tensors.items()}, scratch)
        rows.append(
            [str(dtype), f"{ours:.3f}", f"{zstd:.3f}", str(target), verdict(ours <= target)]
        )
    print_table(["Size of GPT-2 as", CKPTZ, "zstd -3", "Target", "Verdict"], rows)

    # zlib would take minutes over the whole model.
    blocks = {name: t for name, t in tensors.items() if name.startswith(("h.0.", "h.1."))}
    turns: dict[str, Turn] = {
        CKPTZ: partial(ckptz_turn, blocks),
        ZLIB: partial(zlib_turn, safetensors.torch.save(blocks)),
    }
    return race(turns, scratch / "turn", arguments.rounds)


PARTS = {
    "files": measure_files,
    "many": measure_many,
    "average": measure_average,
    "sweep": measure_sweep,
    "stall": measure_stall,
    "compression": measure_compression,
}


def run(arguments: argparse.Namespace) -> None:
    results: Results = {}
    for part in arguments.only:
        with tempfile.TemporaryDirectory(prefix="bench-", dir=arguments.folder) as scratch:
            results |= PARTS[part](arguments, Path(scratch))

    print(f"{len(os.sched_getaffinity(0))} CPUs")
    if arguments.shrink > 1:
        print("The targets are meant for the full size.")
    print_times(results)
    print_ratios(results)
    print_memory(results)


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be 1 or more")
    return int(text)


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev bench", description=__doc__)
    parser.add_argument("native", type=Path, help=argparse.SUPPRESS)  # Given by ./dev.
    parser.add_argument("--folder", default="build", help="a folder on the disk to measure")
    parser.add_argument("--rounds", type=positive, default=6, help="rounds after the warm-up")
    parser.add_argument("--shrink", type=positive, default=1, help="divide the workloads' sizes")
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS, help="the parts to run")
    run(parser.parse_args())


if __name__ == "__main__":
    main()

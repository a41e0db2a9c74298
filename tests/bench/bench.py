"""Measures libckpt beside its peers, and says which targets it meets."""

import argparse
import os
import shutil
import statistics
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

import safetensors.torch
from contestants import Contestant, Cost, Native, Safetensors
from workloads import gpt2_with_adam

SAVE, COLD, WARM = "durable save", "cold load", "warm load"
LIBCKPT, SAFETENSORS = "libckpt (C)", "safetensors"
BARE, LIMIT = "bare direct I/O", "the device's limit"

# In this job, the first contestant is at least this many times as fast as the second.
SPEED_TARGETS = [
    (SAVE, LIBCKPT, BARE, 0.9),
    (SAVE, LIBCKPT, LIMIT, 0.9),
    (SAVE, LIBCKPT, SAFETENSORS, 2.0),
    (COLD, LIBCKPT, BARE, 0.9),
    (COLD, LIBCKPT, LIMIT, 0.9),
    (COLD, LIBCKPT, SAFETENSORS, 1.6),
    (WARM, LIBCKPT, SAFETENSORS, 1.2),
]
MEMORY_TARGET_MB = 64

Results = dict[str, dict[str, list[Cost]]]  # By job, and then by contestant.


def evict(folder: Path) -> None:
    for path in folder.iterdir():
        with path.open("rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def cache(folder: Path) -> None:
    for path in folder.iterdir():
        with path.open("rb") as file:
            while file.read(1 << 22):
                pass


def take_turn(contestant: Contestant, folder: Path) -> dict[str, Cost]:
    folder.mkdir()
    os.sync()  # No contestant pays for the writes and deletions of the one before.
    costs = {SAVE: contestant.save(folder)}
    evict(folder)
    costs[COLD] = contestant.load(folder)
    cache(folder)
    costs[WARM] = contestant.load(folder)
    shutil.rmtree(folder)
    return costs


def race(contestants: dict[str, Contestant], scratch: Path, rounds: int) -> Results:
    """Alternates the contestants, so that a slow spell of the machine falls on them all."""
    results: Results = defaultdict(lambda: defaultdict(list))
    for number in range(rounds + 1):
        print(f"round {number} of {rounds}" if number else "warm-up", file=sys.stderr)
        for name, contestant in contestants.items():
            for job, cost in take_turn(contestant, scratch / "turn").items():
                if number:
                    results[job][name].append(cost)
    return results


def print_table(head: list[str], rows: list[list[str]]) -> None:
    widths = [max(map(len, column)) for column in zip(head, *rows, strict=True)]
    print()
    for row in [head, ["-" * width for width in widths], *rows]:
        print("|", " | ".join(map(str.ljust, row, widths)), "|")


def verdict(met: bool) -> str:
    return "met" if met else "MISSED"


def best(costs: list[Cost]) -> float:
    return min(cost.seconds for cost in costs)


def median(costs: list[Cost]) -> float:
    return statistics.median(cost.seconds for cost in costs)


def print_times(results: Results, total_bytes: int) -> None:
    rows = []
    for job, by_contestant in results.items():
        for name, costs in by_contestant.items():
            rate = total_bytes / best(costs) / 1e9
            rows.append([job, name, f"{best(costs):.3f}", f"{median(costs):.3f}", f"{rate:.2f}"])
    print_table(["Job", "Contestant", "Best (s)", "Median (s)", "Best (GB/s)"], rows)


def print_ratios(results: Results) -> None:
    rows = []
    for job, ours, peer, target in SPEED_TARGETS:
        ratios = [pick(results[job][peer]) / pick(results[job][ours]) for pick in (best, median)]
        figures = [f"{ratio:.2f}x" for ratio in (*ratios, target)]
        rows.append([job, f"{ours} against {peer}", *figures, verdict(ratios[0] >= target)])
    print_table(["Job", "Speed of", "By best", "By median", "Target", "Verdict"], rows)


def print_memory(costs_by_job: dict[str, list[Cost]]) -> None:
    rows = []
    for job, costs in costs_by_job.items():
        peak = max(cost.extra_bytes for cost in costs) / 1e6
        rows.append([job, f"{peak:.1f}", str(MEMORY_TARGET_MB), verdict(peak <= MEMORY_TARGET_MB)])
    print_table(["Job", "Most extra memory (MB)", "Target", "Verdict"], rows)


def run(arguments: argparse.Namespace, scratch: Path) -> None:
    tensors = gpt2_with_adam(arguments.shrink)
    total_bytes = sum(tensor.nbytes for tensor in tensors.values())
    workload = scratch / "workload.safetensors"
    safetensors.torch.save_file(tensors, workload)

    libckpt = Native(arguments.native, workload)
    contestants = {
        LIBCKPT: libckpt,
        BARE: Native(arguments.native, workload, prefix="bare-"),
        LIMIT: Native(arguments.native, workload, prefix="limit-"),
        SAFETENSORS: Safetensors(tensors),
    }
    results = race(contestants, scratch, arguments.rounds)
    del results[WARM][BARE], results[WARM][LIMIT]  # Direct I/O never uses the cache.
    memory = {job: results[job][LIBCKPT] for job in results}
    memory["save into a run"] = [libckpt.run("commit", scratch / "run")]
    memory["export as BF16"] = [libckpt.run("export", scratch / "run")]

    cpus = len(os.sched_getaffinity(0))
    print(f"\n{len(tensors)} tensors, {total_bytes / 1e9:.2f} GB, {cpus} CPUs")
    if arguments.shrink > 1:
        print("The targets are meant for the full size.")
    print_times(results, total_bytes)
    print_ratios(results)
    print_memory(memory)


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be 1 or more")
    return int(text)


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev bench", description=__doc__)
    parser.add_argument("native", type=Path, help=argparse.SUPPRESS)  # Given by ./dev.
    parser.add_argument("--folder", default="build", help="a folder on the disk to measure")
    parser.add_argument("--rounds", type=positive, default=6, help="rounds after the warm-up")
    parser.add_argument("--shrink", type=positive, default=1, help="divide the model's width")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="bench-", dir=arguments.folder) as scratch:
        run(arguments, Path(scratch))


if __name__ == "__main__":
    main()

"""Measures libckpt beside its peers, and says which targets it meets."""

import argparse
import sys
import tempfile
from functools import partial
from pathlib import Path

import accelerating
import chart
import crowding
import freezing
import importing
import libckpt
import safetensors.torch
import scaling
import sharding
import staging
import torch
import training
import uploading
from averaging import COLD_AVERAGE, SOURCES, WARM_AVERAGE, Averager, write_sources
from compressing import (
    CKPTZ,
    CKPTZ_ALONE,
    COMPRESS,
    DECOMPRESS,
    SIZE_TARGETS,
    ZIPNN,
    ZLIB,
    ZSTD,
    compressors,
    fractions_kept,
    real_gpt2,
    round_trip,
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
from racing import LONG_ROUNDS, Turn, race
from results import Record, Results, best, hardware, median, versions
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
STREAMER = "runai-model-streamer"

# In this job, the first contestant is at least this many times as fast as the second.
SPEED_TARGETS = [
    *(
        (job, ours, peer, target)
        for job, peer, target in [
            (SAVE, LIMIT, 0.95),
            (SAVE, SAFETENSORS, 1.0),
            (COLD, LIMIT, 0.9),
            (COLD, SAFETENSORS, 1.6),
            (WARM, SAFETENSORS, 1.3),
        ]
        for ours in (LIBCKPT, PYTHON)
    ),
    (MANY_LIST, PYTHON, SAFETENSORS, 3.0),
    (MANY_SAVE, PYTHON, SAFETENSORS, 3.0),
    (MANY_LOAD, PYTHON, SAFETENSORS, 2.0),
    (COLD_AVERAGE, LIBCKPT, TORCH_LOOP, 2.0),
    (WARM_AVERAGE, LIBCKPT, TORCH_LOOP, 2.0),
    (SWEEP, MANY_RUNS, FEW_RUNS, 1 / 12),
    (scaling.SCALED_SAVE, scaling.MORE_BYTES, scaling.BASE, 1 / 12),
    (scaling.SCALED_LOAD, scaling.MORE_BYTES, scaling.BASE, 1 / 12),
    (sharding.SHARED_SAVE, sharding.RUN, sharding.FILE_SYSTEM, 2.0),
    (sharding.SHARED_SAVE, sharding.STORAGE, sharding.FILE_SYSTEM, 2.0),
    (STALL, COPYING, ASYNC_SAVE, 4.0),
    (STALL, BORROWING, ASYNC_SAVE, 50.0),
    (COMPRESS["BF16"], CKPTZ_ALONE, ZLIB, 10.0),
    (COMPRESS["F32"], CKPTZ_ALONE, ZLIB, 10.0),
    *((job, CKPTZ, ZIPNN, 1.0) for job in DECOMPRESS.values()),
    *freezing.SPEED_TARGETS,
    *importing.SPEED_TARGETS,
    *staging.SPEED_TARGETS,
    *accelerating.SPEED_TARGETS,
    *uploading.SPEED_TARGETS,
]
MEMORY_TARGET_MB = 64
PEERS_WITH_MEMORY = (TORCH_LOOP, *uploading.PEERS)
UNJUDGED_MEMORY = (BARE, LIMIT, FEW_RUNS, MANY_RUNS)


def save_and_load(contestant: Contestant, folder: Path) -> dict[str, Cost]:
    costs = {SAVE: contestant.save(folder)}
    evict(folder)
    costs[COLD] = contestant.load(folder)
    cache(folder)
    costs[WARM] = contestant.load(folder)
    return costs


def print_table(head: list[str], rows: list[list[str]]) -> None:
    widths = [max(map(len, column)) for column in zip(head, *rows, strict=True)]
    print()
    for row in [head, ["-" * width for width in widths], *rows]:
        print("|", " | ".join(map(str.ljust, row, widths)), "|")


def verdict(met: bool) -> str:
    return "met" if met else "MISSED"


def times_as_fast(ratio: float) -> str:
    return f"{ratio:.2f}x" if ratio >= 0.2 else f"1/{1 / ratio:.1f}"


def code(name: str) -> str:
    return f"`{name}`" if "_" in name else name


def print_times(part: str, results: Results) -> None:
    """Jobs share a table when one has all the contestants of the next."""
    tables: list[Results] = []
    for job, by_contestant in results.items():
        if not tables or not any(by_contestant.keys() <= met.keys() for met in tables[-1].values()):
            tables.append({})
        tables[-1][job] = by_contestant
    for table in tables:
        rows = [
            [code(name), *(time_cell(part, job, name) for job in table.values())]
            for name in next(iter(table.values()))
        ]
        print_table([f"{part}: best (median), s", *table], rows)


def time_cell(part: str, by_contestant: dict[str, list[Cost]], name: str) -> str:
    costs = by_contestant.get(name)
    if not costs:
        return ""
    cell = f"{best(costs):.3f} ({median(costs):.3f})"
    if part == "loop" and name != training.NO_SAVES:
        cell += f", {best(costs) / best(by_contestant[training.NO_SAVES]) - 1:+.0%}"
    return cell


def print_ratios(results: Results) -> None:
    rows = []
    for job, ours, peer, target in SPEED_TARGETS:
        if job not in results:
            continue
        ratios = [pick(results[job][peer]) / pick(results[job][ours]) for pick in (best, median)]
        figures = [times_as_fast(ratio) for ratio in (*ratios, target)]
        rows.append([job, f"{ours} against {peer}", *figures, verdict(ratios[0] >= target)])
    if rows:
        print_table(["Job", "Speed of", "By best", "By median", "Target", "Verdict"], rows)


def print_memory(results: Results) -> None:
    rows = []
    for job, by_contestant in results.items():
        for name, costs in by_contestant.items():
            if costs[0].extra_bytes is not None and name not in UNJUDGED_MEMORY:
                peak = max(cost.extra_bytes for cost in costs) / 1e6
                target = uploading.MEMORY_TARGETS_MB.get(job, MEMORY_TARGET_MB)
                judged = [str(target), verdict(peak <= target)]
                rows.append(
                    [job, name, f"{peak:.1f}", *(["", ""] if name in PEERS_WITH_MEMORY else judged)]
                )
    if rows:
        print_table(["Job", "Contestant", "Most extra memory (MB)", "Target", "Verdict"], rows)


def measure_files(arguments: argparse.Namespace, scratch: Path) -> Results:
    import peers  # Here, so that the other parts do not wait for JAX to load.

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
        "tensorizer": peers.Tensorizer(tensors),
        STREAMER: peers.Streamer(tensors),
        "Orbax": peers.Orbax(tensors),
    }
    turns = {name: partial(save_and_load, contestant) for name, contestant in contestants.items()}
    results = race(turns, scratch / "turn", arguments.rounds)
    del results[WARM][BARE], results[WARM][LIMIT]  # Direct I/O never uses the cache.
    del results[SAVE][STREAMER]  # It only loads.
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


def measure_ranks(arguments: argparse.Namespace, scratch: Path) -> Results:
    workload = scratch / "workload.safetensors"
    safetensors.torch.save_file(gpt2_with_adam(arguments.shrink), workload)
    print(f"ranks: {workload.stat().st_size / 1e9:.2f} GB between {sharding.RANKS} processes")
    with sharding.launched(scratch, arguments.shrink) as contestants:
        contestants[LIMIT] = Native(arguments.native, workload, prefix="limit-")
        turns = {name: partial(sharding.shared_turn, each) for name, each in contestants.items()}
        return race(turns, scratch / "turn", arguments.rounds)


def measure_crowd(arguments: argparse.Namespace, scratch: Path) -> Results:
    program = arguments.native.with_name("crowd")
    weights = max(1, crowding.WEIGHTS // arguments.shrink)
    crowds = {f"{n:,} ranks": crowding.Crowd(program, n, weights) for n in crowding.RANKS}
    turns: dict[str, Turn] = {name: crowd.take_turn for name, crowd in crowds.items()}
    results = race(turns, scratch / "turn", min(arguments.rounds, LONG_ROUNDS))
    columns = [crowd.figures for crowd in crowds.values()]
    rows = [[label, *(column[label] for column in columns)] for label in columns[0]]
    print_table([f"crowd: {3 * weights} sharded tensors", *crowds], rows)
    return results


def measure_stall(arguments: argparse.Namespace, scratch: Path) -> Results:
    state = trainer_state(gpt2(arguments.shrink))
    turns: dict[str, Turn] = {ASYNC_SAVE: partial(async_save_turn, state)}
    for name in (COPYING, BORROWING):
        run = libckpt.Run(scratch / name, keep_last=1)
        turns[name] = Background(run, state, copy=name == COPYING).take_turn
    return race(turns, scratch / "turn", arguments.rounds)


def measure_loop(arguments: argparse.Namespace, scratch: Path) -> Results:
    trainer = training.Trainer(arguments.shrink)
    savers = training.savers(scratch)
    turns: dict[str, Turn] = {name: partial(trainer.take_turn, savers[name]) for name in savers}
    print(
        f"loop: {training.STEPS} steps, "
        f"saving {trainer.state_bytes / 1e6:.0f} MB every {training.SAVE_EVERY}"
    )
    return race(turns, scratch / "turn", min(arguments.rounds, LONG_ROUNDS))


def measure_scale(arguments: argparse.Namespace, scratch: Path) -> Results:
    program = arguments.native.with_name("scaling")
    turns: dict[str, Turn] = {
        name: partial(scaling.file_turn, program, name, arguments.shrink) for name in scaling.FILES
    }
    for name, count in scaling.CHECKPOINTS.items():
        run = scaling.FilledRun(program, scratch / name, max(1, count // arguments.shrink))
        turns[name] = run.take_turn
    return race(turns, scratch / "turn", min(arguments.rounds, LONG_ROUNDS))


def measure_compression(arguments: argparse.Namespace, scratch: Path) -> Results:
    results: Results = {}
    rows = []
    for dtype, target in SIZE_TARGETS.items():
        tensors = real_gpt2(dtype)
        kept = fractions_kept(tensors, scratch)
        figures = [f"{kept[name]:.3f}" for name in (CKPTZ, ZIPNN, ZSTD)]
        rows.append([dtype, *figures, str(target), verdict(kept[CKPTZ] <= target)])
        turns = {name: partial(round_trip, c, dtype) for name, c in compressors(tensors).items()}
        results |= race(turns, scratch / "turn", arguments.rounds)
    print_table(["Size of GPT-2 as", CKPTZ, ZIPNN, ZSTD, "Target", "Verdict"], rows)
    return results


def measure_remote(arguments: argparse.Namespace, scratch: Path) -> Results:
    return uploading.isolated(arguments.native, scratch, arguments.shrink, arguments.rounds)


PARTS = {
    "files": measure_files,  # A durable save, cold and warm loads, a save into a run, an export.
    "many": measure_many,  # A file of 100,000 small tensors.
    "imported": importing.measure,  # .pt and .npz files.
    "average": measure_average,  # The mean of eight checkpoints.
    "sweep": measure_sweep,  # A dry run over 100 and 1,000 runs.
    "ranks": measure_ranks,  # Two gloo processes, which share each tensor by rows.
    "crowd": measure_crowd,  # Up to 1,024 simulated ranks.
    "stall": measure_stall,  # How long a background save holds its caller.
    "loop": measure_loop,  # The slowdown of a training loop, in each way of saving.
    "frozen": freezing.measure,  # A model that is 99% frozen.
    "callbacks": staging.measure,  # The CPU time of tensors that are not in host memory.
    "scale": measure_scale,  # Ten times the bytes or tensors, and 10,000 checkpoints.
    "compression": measure_compression,  # Sizes and speeds on GPT-2's weights.
    "remote": measure_remote,  # Transfers to and from MinIO, and a loop that uploads.
    "gpu": accelerating.measure,  # It runs by default if there is an accelerator.
}


def open_record(arguments: argparse.Namespace, path: Path) -> Record:
    record = Record(hardware(arguments.folder), versions(), arguments.shrink, arguments.rounds)
    if arguments.resume and path.exists():
        earlier = Record.read(path)
        record.parts = earlier.parts
        if record != earlier:
            sys.exit(f"{path} is of another machine, versions or options; leave out --resume")
    return record


def run(arguments: argparse.Namespace) -> None:
    path = arguments.native.with_name("results.json")
    record = open_record(arguments, path)
    print(f"Hardware: {record.hardware}.\nVersions: {record.versions}.")
    if arguments.shrink > 1:
        print("The targets are meant for the full size.")

    for part in arguments.only:
        print()
        if part not in record.parts:
            with tempfile.TemporaryDirectory(prefix="bench-", dir=arguments.folder) as scratch:
                record.parts[part] = PARTS[part](arguments, Path(scratch))
            record.write(path)
        print_times(part, record.parts[part])

    print_ratios(record.results)
    print_memory(record.results)
    print(f"\nEvery measurement is in {path}.")
    if arguments.chart:
        references = BARE, LIMIT, training.NO_SAVES
        arguments.chart.write_text(chart.draw(record.results, references, record.hardware))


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
    usual = [part for part in PARTS if part != "gpu" or torch.accelerator.is_available()]
    parser.add_argument("--only", nargs="+", choices=PARTS, default=usual, help="the parts to run")
    parser.add_argument("--resume", action="store_true", help="keep the last run's finished parts")
    parser.add_argument("--chart", type=Path, metavar="FILE.svg", help="draw the results")
    sys.stdout.reconfigure(line_buffering=True)  # A run that is killed keeps its tables.
    run(parser.parse_args())


if __name__ == "__main__":
    main()

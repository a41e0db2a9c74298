"""The CPU time of tensors that are not in host memory, against that of host tensors.

Negative views of CPU tensors stand for them. C cannot address those either, so their bytes take the
blocking path of any device. But the CPU then makes the copy that a GPU makes by itself, so the same
copies are timed alone, and the target is for the difference.
"""

import argparse
import gc
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import torch
from contestants import Cost, Libckpt, cache, must_refill
from racing import Turn, race
from results import Results, best
from workloads import Tensors, gpt2_with_adam

SAVE, LOAD = "CPU time of a durable save", "CPU time of a warm load"
HOST, STAGED = "host tensors", "tensors behind a callback"
COPIES, NET = "their copies alone", "tensors behind a callback, less their copies"

SPEED_TARGETS = [(job, NET, HOST, 1 / 1.3) for job in (SAVE, LOAD)]

BUFFERS, BUFFER_ELEMENTS = 8, 1 << 20  # Like those of a save.


def cpu_time(job: Callable[[Path], object], folder: Path) -> Cost:
    """That of all threads, the kernel's included."""
    gc.collect()
    start = time.process_time()
    job(folder)
    return Cost(time.process_time() - start)


def take_turn(contestant: Libckpt, memory: Tensors, folder: Path) -> dict[str, Cost]:
    save = cpu_time(contestant.write, folder)
    cache(folder)
    with must_refill(memory, "libckpt"):
        return {SAVE: save, LOAD: cpu_time(contestant.read, folder)}


def copies_turn(views: Tensors, buffers: torch.Tensor, folder: Path) -> dict[str, Cost]:
    pieces = [each for view in views.values() for each in view.view(-1).split(BUFFER_ELEMENTS)]
    pairs = [(buffers[n % BUFFERS, : len(each)], each) for n, each in enumerate(pieces)]
    return {
        SAVE: cpu_time(lambda _: [buffer.copy_(piece) for buffer, piece in pairs], folder),
        LOAD: cpu_time(lambda _: [piece.copy_(buffer) for buffer, piece in pairs], folder),
    }


def measure(arguments: argparse.Namespace, scratch: Path) -> Results:
    tensors = gpt2_with_adam(arguments.shrink)
    views = {name: tensor._neg_view() for name, tensor in tensors.items()}
    turns: dict[str, Turn] = {
        name: partial(take_turn, Libckpt(each), tensors)
        for name, each in ((HOST, tensors), (STAGED, views))
    }
    turns[COPIES] = partial(copies_turn, views, torch.ones(BUFFERS, BUFFER_ELEMENTS))
    threads = torch.get_num_threads()
    torch.set_num_threads(1)  # Its idle threads spin, which would count.
    try:
        results = race(turns, scratch / "turn", arguments.rounds)
    finally:
        torch.set_num_threads(threads)
    for costs in results.values():
        costs[NET] = [Cost(each.seconds - best(costs[COPIES])) for each in costs[STAGED]]
    return results

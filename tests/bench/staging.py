"""The CPU time of tensors that are not in host memory, against that of host tensors.

Negative views of CPU tensors stand for them. C cannot address those either, so their bytes take the
blocking path of any device, and the CPU makes the one copy that a GPU would make by itself.
"""

import argparse
import gc
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

from contestants import Cost, Libckpt, cache, must_refill
from racing import Turn, race
from results import Results
from workloads import Tensors, gpt2_with_adam

SAVE, LOAD = "CPU time of a durable save", "CPU time of a warm load"
HOST, STAGED = "host tensors", "tensors behind a callback"

SPEED_TARGETS = [(job, STAGED, HOST, 1 / 1.3) for job in (SAVE, LOAD)]


def cpu_time(job: Callable[[Path], None], folder: Path) -> Cost:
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


def measure(arguments: argparse.Namespace, scratch: Path) -> Results:
    tensors = gpt2_with_adam(arguments.shrink)
    views = {name: tensor._neg_view() for name, tensor in tensors.items()}
    turns: dict[str, Turn] = {
        name: partial(take_turn, Libckpt(each), tensors)
        for name, each in ((HOST, tensors), (STAGED, views))
    }
    return race(turns, scratch / "turn", arguments.rounds)

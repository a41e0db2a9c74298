"""Loading the files of torch and NumPy, by libckpt and by those libraries themselves."""

import argparse
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import libckpt
import numpy as np
import safetensors.torch
import torch
from contestants import Cost, Native, cache, evict, must_refill, timed
from racing import LONG_ROUNDS, Turn, race
from results import Results
from workloads import Tensors, gpt2, gpt2_with_adam

LIBCKPT, PYTHON, OWN = "libckpt (C)", "libckpt (Python)", "the framework, and a copy"


def by_torch(tensors: Tensors, path: Path) -> None:
    for name, tensor in torch.load(path, mmap=True).items():
        tensors[name].copy_(tensor)


def by_numpy(tensors: Tensors, path: Path) -> None:
    with np.load(path) as arrays:
        for name, array in arrays.items():
            tensors[name].copy_(torch.from_numpy(array))


def write_transposed(tensors: Tensors, path: Path) -> None:
    """As in the files that were converted from TensorFlow's."""
    torch.save({name: each.t().contiguous().t() for name, each in tensors.items()}, path)


def write_flat(tensors: Tensors, path: Path) -> None:
    parts = torch.cat([each.view(-1) for each in tensors.values()])
    views = parts.split([each.numel() for each in tensors.values()])
    named = zip(tensors.items(), views, strict=True)
    torch.save({name: view.view(each.shape) for (name, each), view in named}, path)


def write_npz(save: Callable[..., None], tensors: Tensors, path: Path) -> None:
    with path.open("wb") as file:
        save(file, **{name: each.numpy() for name, each in tensors.items()})


@dataclass
class Kind:
    workload: Callable[[int], Tensors]
    write: Callable[[Tensors, Path], None]
    read: Callable[[Tensors, Path], object]


KINDS = {
    ".pt": Kind(gpt2_with_adam, torch.save, by_torch),
    ".npz": Kind(gpt2_with_adam, partial(write_npz, np.savez), by_numpy),
    "compressed .npz": Kind(gpt2, partial(write_npz, np.savez_compressed), by_numpy),
    "transposed .pt": Kind(gpt2, write_transposed, by_torch),
    ".pt of one storage": Kind(gpt2, write_flat, by_torch),
}

SPEED_TARGETS = [
    (f"{state} {kind}", ours, OWN, 1.0)
    for kind in KINDS
    for state in ("cold", "warm")
    for ours in (LIBCKPT, PYTHON)
]


def in_process(read: Callable[[Tensors, Path], object], tensors: Tensors, path: Path) -> Cost:
    with must_refill(tensors, str(read)):
        return timed(read, tensors, path)


def take_turn(kind: str, load: Callable[[Path], Cost], path: Path, _: Path) -> dict[str, Cost]:
    evict(path.parent)
    cold = load(path)
    cache(path.parent)
    return {f"cold {kind}": cold, f"warm {kind}": load(path)}


def measure(arguments: argparse.Namespace, scratch: Path) -> Results:
    results: Results = {}
    path, workload = scratch / "source" / "file", scratch / "workload.safetensors"
    path.parent.mkdir()
    for name, kind in KINDS.items():
        tensors = kind.workload(arguments.shrink)
        safetensors.torch.save_file(tensors, workload)
        kind.write(tensors, path)
        loads: dict[str, Callable[[Path], Cost]] = {
            LIBCKPT: partial(Native(arguments.native, workload).run, "load"),
            PYTHON: partial(in_process, libckpt.restore, tensors),
            OWN: partial(in_process, kind.read, tensors),
        }
        turns: dict[str, Turn] = {who: partial(take_turn, name, loads[who], path) for who in loads}
        results |= race(turns, scratch / "turn", min(arguments.rounds, LONG_ROUNDS))
    return results

"""The ranks jobs: two processes save and load a workload that they share by rows.

Run as a program, this is one of them. It answers each order on its input with the seconds taken.
"""

import contextlib
import gc
import json
import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import libckpt.dcp
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from contestants import Contestant, Cost, evict, must_refill
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import Shard, distribute_tensor
from workloads import Tensors, gpt2_with_adam

RANKS = 2
SHARED_SAVE, SHARED_LOAD = "durable save by 2 ranks", "cold load by 2 ranks"
RUN, STORAGE = "libckpt.Run", "libckpt.dcp"
FILE_SYSTEM = "torch.distributed.checkpoint"


@contextlib.contextmanager
def launched(scratch: Path, shrink: int) -> Iterator[dict[str, Contestant]]:
    """Starts the ranks, which all the contestants share. They end when their input does."""
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with contextlib.ExitStack() as stack:
        ranks = []
        for rank in range(RANKS):
            command = [sys.executable, __file__, str(rank), str(shrink), scratch / "rendezvous"]
            ranks.append(stack.enter_context(subprocess.Popen(command, env=environment, **pipes)))
        for process in ranks:
            stack.callback(process.stdin.close)
        yield {name: Ranks(name, ranks) for name in (RUN, STORAGE, FILE_SYSTEM)}


@dataclass
class Ranks:
    name: str
    processes: list[subprocess.Popen]

    def save(self, folder: Path) -> Cost:
        return self._order("save", folder)

    def load(self, folder: Path) -> Cost:
        return self._order("load", folder)

    def _order(self, job: str, folder: Path) -> Cost:
        for process in self.processes:
            print(json.dumps([self.name, job, str(folder)]), file=process.stdin, flush=True)
        answers = [process.stdout.readline() for process in self.processes]
        if not all(answers):
            raise RuntimeError(f"a rank failed to {job} with {self.name}")
        return Cost(max(map(float, answers)))


def shared_turn(contestant: Contestant, folder: Path) -> dict[str, Cost]:
    save = contestant.save(folder)
    evict(folder)
    return {SHARED_SAVE: save, SHARED_LOAD: contestant.load(folder)}


def _jobs(state: dict[str, Tensors], run: libckpt.Run) -> dict[str, dict[str, Callable]]:
    """FileSystemWriter syncs its files, and its one thread per rank takes one core per rank."""
    return {
        RUN: {"save": partial(run.save, 1, state), "load": partial(run.resume, state)},
        STORAGE: {
            "save": partial(dcp.save, state, storage_writer=libckpt.dcp.StorageWriter(run, 1)),
            "load": partial(dcp.load, state, storage_reader=libckpt.dcp.StorageReader(run)),
        },
        FILE_SYSTEM: {
            "save": partial(dcp.save, state, storage_writer=dcp.FileSystemWriter(run.path)),
            "load": partial(dcp.load, state, storage_reader=dcp.FileSystemReader(run.path)),
        },
    }


def _between_barriers(job: Callable[[], object]) -> float:
    gc.collect()
    dist.barrier()
    start = time.perf_counter()
    job()
    dist.barrier()
    return time.perf_counter() - start


def _sharded(shrink: int) -> dict[str, Tensors]:
    mesh = init_device_mesh("cpu", (RANKS,))
    state: dict[str, Tensors] = {"model": {}, "optimizer": {}}
    for name, whole in gpt2_with_adam(shrink).items():
        # The clone is a tensor of its own, so that the other rank's rows are freed.
        tensor = distribute_tensor(whole, mesh, [Shard(0)], src_data_rank=None).clone()
        state["model" if name.startswith("model.") else "optimizer"][name] = tensor
    return state


@torch.no_grad()
def _serve(rank: int, shrink: int, rendezvous: Path) -> None:
    store = dist.FileStore(str(rendezvous), RANKS)
    dist.init_process_group("gloo", store=store, rank=rank, world_size=RANKS)
    state = _sharded(shrink)
    rows = {name: each.to_local() for item in state.values() for name, each in item.items()}
    unchecked = {RUN, STORAGE, FILE_SYSTEM}
    for name, job, folder in map(json.loads, sys.stdin):
        with libckpt.Run(folder) as run, contextlib.ExitStack() as checks:
            if job == "load" and name in unchecked:  # In the warm-up, so it disturbs no figure.
                unchecked.remove(name)
                checks.enter_context(must_refill(rows, name))
            seconds = _between_barriers(_jobs(state, run)[name][job])
        print(seconds, flush=True)
    dist.destroy_process_group()


if __name__ == "__main__":
    _serve(int(sys.argv[1]), int(sys.argv[2]), Path(sys.argv[3]))

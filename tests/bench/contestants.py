"""The ways to save and load a workload that the benchmark compares."""

import gc
import os
import subprocess
import time
import warnings
import zlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from types import ModuleType
from typing import Protocol

import libckpt.torch
import safetensors.torch
import torch
import torch.distributed.checkpoint as dcp
from workloads import Tensors

MANY_SAVE, MANY_LIST, MANY_LOAD = "many: save", "many: open and list", "many: load"

warnings.filterwarnings("ignore", "torch.distributed is disabled")


@dataclass
class Cost:
    seconds: float
    extra_bytes: int | None = None  # None where it is not measured.


class Contestant(Protocol):
    def save(self, folder: Path) -> Cost:
        """Writes the workload durably into the empty `folder`."""

    def load(self, folder: Path) -> Cost:
        """Reads what `save` wrote, into buffers that already exist."""


@dataclass
class Native:
    """The jobs of native.c whose names start with `prefix`, on the tensors in `workload`."""

    program: Path
    workload: Path
    prefix: str = ""

    def run(self, job: str, path: Path) -> Cost:
        return run_native(self.program, self.prefix + job, self.workload, path)

    def save(self, folder: Path) -> Cost:
        return self.run("save", folder / "model.safetensors")

    def load(self, folder: Path) -> Cost:
        return self.run("load", folder / "model.safetensors")


@dataclass
class InProcess(ABC):
    """A Python library, timed in this process."""

    tensors: Tensors
    checked: bool = field(default=False, init=False)

    @abstractmethod
    def write(self, folder: Path) -> None: ...

    @abstractmethod
    def read(self, folder: Path) -> None: ...

    def save(self, folder: Path) -> Cost:
        return timed(self.write, folder)

    def load(self, folder: Path) -> Cost:
        if self.checked:
            return timed(self.read, folder)
        self.checked = True  # In the warm-up, so the check disturbs no figure.
        with must_refill(self.tensors, type(self).__name__):
            return timed(self.read, folder)

    def _copy(self, loaded: Tensors) -> None:
        for name, tensor in loaded.items():
            self.tensors[name].copy_(tensor)


class Libckpt(InProcess):
    def write(self, folder: Path) -> None:
        libckpt.torch.save_file(self.tensors, folder / "model.safetensors")

    def read(self, folder: Path) -> None:
        libckpt.restore(self.tensors, folder / "model.safetensors")


class Safetensors(InProcess):
    def write(self, folder: Path) -> None:
        safetensors.torch.save_file(self.tensors, folder / "model.safetensors")
        sync(folder)

    def read(self, folder: Path) -> None:
        self._copy(safetensors.torch.load_file(folder / "model.safetensors"))


class TorchSave(InProcess):
    def write(self, folder: Path) -> None:
        torch.save(self.tensors, folder / "model.pt")
        sync(folder)

    def read(self, folder: Path) -> None:
        self._copy(torch.load(folder / "model.pt", mmap=True))


class DistributedCheckpoint(InProcess):
    def write(self, folder: Path) -> None:
        dcp.save(self.tensors, checkpoint_id=folder, no_dist=True)  # It syncs its files.

    def read(self, folder: Path) -> None:
        dcp.load(self.tensors, checkpoint_id=folder, no_dist=True)


@dataclass
class DropIn:
    """The calls that libckpt and safetensors share, on a file of very many tensors."""

    package: ModuleType
    tensors: Tensors

    def take_turn(self, folder: Path) -> dict[str, Cost]:
        path = folder / "many.safetensors"
        return {
            MANY_SAVE: timed(self.package.torch.save_file, self.tensors, path),
            MANY_LIST: timed(self._list, path),
            MANY_LOAD: timed(self.package.torch.load_file, path),
        }

    def _list(self, path: Path) -> list[str]:
        with self.package.safe_open(path, framework="pt") as file:
            return file.keys()


def bytes_of(tensor: torch.Tensor) -> memoryview:
    return tensor.view(-1).view(torch.uint8).numpy().data


@contextmanager
def must_refill(tensors: Tensors, who: str) -> Iterator[None]:
    """Wipes the tensors, and fails unless the block brings their values back."""
    checksums = {name: zlib.crc32(bytes_of(tensor)) for name, tensor in tensors.items()}
    for tensor in tensors.values():
        tensor.zero_()
    yield
    for name, tensor in tensors.items():
        if zlib.crc32(bytes_of(tensor)) != checksums[name]:
            raise RuntimeError(f"{who} did not load the values that were saved as {name}")


def _files_under(folder: Path) -> list[Path]:
    return [path for path in folder.rglob("*") if path.is_file()]


def evict(folder: Path) -> None:
    for path in _files_under(folder):
        with path.open("rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def cache(folder: Path) -> None:
    for path in _files_under(folder):
        with path.open("rb") as file:
            while file.read(1 << 22):
                pass


def run_native(program: Path, job: str, *arguments: str | Path) -> Cost:
    seconds, extra_bytes = subprocess.check_output([program, job, *arguments]).split()
    return Cost(float(seconds), int(extra_bytes))


def timed(job: Callable[..., object], *arguments: object) -> Cost:
    gc.collect()
    start = time.perf_counter()
    result = job(*arguments)
    cost = Cost(time.perf_counter() - start)
    del result  # Freeing it is not part of the job.
    return cost


def sync(folder: Path) -> None:
    """Makes a save durable, for libraries that do not."""
    for path in [*folder.rglob("*"), folder]:
        fd = os.open(path, os.O_RDONLY)
        os.fsync(fd)
        os.close(fd)

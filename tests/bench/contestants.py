"""The ways to save and load a workload that the benchmark compares."""

import os
import subprocess
import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

import safetensors.torch
from workloads import Tensors


@dataclass
class Cost:
    seconds: float
    extra_bytes: int | None = None  # Known only for a job that had a process to itself.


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
        command = [self.program, self.prefix + job, self.workload, path]
        seconds, extra_bytes = subprocess.check_output(command).split()
        return Cost(float(seconds), int(extra_bytes))

    def save(self, folder: Path) -> Cost:
        return self.run("save", folder / "model.safetensors")

    def load(self, folder: Path) -> Cost:
        return self.run("load", folder / "model.safetensors")


@dataclass
class InProcess(ABC):
    """A Python library, timed in this process."""

    tensors: Tensors

    @abstractmethod
    def write(self, folder: Path) -> None: ...

    @abstractmethod
    def read(self, folder: Path) -> None: ...

    def save(self, folder: Path) -> Cost:
        return _timed(self.write, folder)

    def load(self, folder: Path) -> Cost:
        return _timed(self.read, folder)


class Safetensors(InProcess):
    def write(self, folder: Path) -> None:
        safetensors.torch.save_file(self.tensors, folder / "model.safetensors")
        _sync(folder)

    def read(self, folder: Path) -> None:
        for name, tensor in safetensors.torch.load_file(folder / "model.safetensors").items():
            self.tensors[name].copy_(tensor)


def _timed(job: Callable[[Path], None], folder: Path) -> Cost:
    start = time.perf_counter()
    job(folder)
    return Cost(time.perf_counter() - start)


def _sync(folder: Path) -> None:
    """Makes a save durable, for libraries that do not."""
    for path in [*folder.iterdir(), folder]:
        fd = os.open(path, os.O_RDONLY)
        os.fsync(fd)
        os.close(fd)

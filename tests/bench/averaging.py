"""The averaging job: eight checkpoints of GPT-2 small, by libckpt and by the usual torch loop."""

import re
from dataclasses import dataclass
from pathlib import Path

import libckpt.torch
import safetensors.torch
from contestants import Cost, cache, evict, run_native, sync, timed
from workloads import gpt2

COLD_AVERAGE, WARM_AVERAGE = "cold average", "warm average"
SOURCES = 8


def write_sources(folder: Path, shrink: int) -> None:
    folder.mkdir()
    tensors = gpt2(shrink)
    for number in range(SOURCES):
        for tensor in tensors.values():
            tensor.mul_(1.01)
        libckpt.torch.save_file(tensors, folder / f"{number}.safetensors")


@dataclass
class Averager:
    """Averages the files in `sources` with the native `program`, or else with torch."""

    sources: Path
    program: Path | None = None

    def take_turn(self, folder: Path) -> dict[str, Cost]:
        evict(self.sources)
        cold = self._average(folder / "cold.safetensors")
        cache(self.sources)
        return {COLD_AVERAGE: cold, WARM_AVERAGE: self._average(folder / "warm.safetensors")}

    def _average(self, destination: Path) -> Cost:
        paths = sorted(self.sources.iterdir())
        if self.program:
            return run_native(self.program, "average", destination, *paths)
        Path("/proc/self/clear_refs").write_text("5")  # Resets the peak to the present size.
        before = _peak_memory()
        seconds = timed(_torch_loop, paths, destination).seconds
        return Cost(seconds, _peak_memory() - before)


def _torch_loop(paths: list[Path], destination: Path) -> None:
    total = safetensors.torch.load_file(paths[0])
    for path in paths[1:]:
        for name, tensor in safetensors.torch.load_file(path).items():
            total[name].add_(tensor)
    for tensor in total.values():
        tensor.div_(len(paths))
    safetensors.torch.save_file(total, destination)
    sync(destination.parent)


def _peak_memory() -> int:
    (kib,) = re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())
    return int(kib) * 1024

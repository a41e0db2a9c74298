"""The scale jobs: how time and memory grow with the bytes, the tensors and the checkpoints."""

from dataclasses import dataclass
from pathlib import Path

from contestants import Cost, evict, run_native

SCALED_SAVE, SCALED_LOAD = "save by callback", "cold load by callback"
FIRST_SAVE, NEXT_SAVE = "first save after opening a run", "each later save"
BASE, MORE_BYTES, MORE_TENSORS = "the workload's size", "10x the bytes", "10x the tensors"
COMPRESSED = "the workload's size, compressed"
SHORT_RUN, LONG_RUN = "100 checkpoints", "10,000 checkpoints"

TENSORS, BYTES = 444, 1_493_277_696
FILES = {
    BASE: (TENSORS, BYTES, "model.safetensors"),
    MORE_BYTES: (TENSORS, 10 * BYTES, "model.safetensors"),
    MORE_TENSORS: (10 * TENSORS, BYTES, "model.safetensors"),
    COMPRESSED: (TENSORS, BYTES, "model.ckptz"),
}
CHECKPOINTS = {SHORT_RUN: 100, LONG_RUN: 10_000}


def file_turn(program: Path, name: str, shrink: int, folder: Path) -> dict[str, Cost]:
    count, total_bytes, file_name = FILES[name]
    arguments = str(count), str(max(4, total_bytes // shrink // count)), folder / file_name
    save = run_native(program, "save", *arguments)
    evict(folder)
    return {SCALED_SAVE: save, SCALED_LOAD: run_native(program, "load", *arguments)}


@dataclass
class FilledRun:
    """A run of `count` tiny checkpoints, which each turn adds three to."""

    program: Path
    path: Path
    count: int

    def __post_init__(self) -> None:
        run_native(self.program, "fill", str(self.count), self.path)

    def take_turn(self, _folder: Path) -> dict[str, Cost]:
        self.count += 3
        return {
            FIRST_SAVE: run_native(self.program, "first-save", str(self.count - 2), self.path),
            NEXT_SAVE: run_native(self.program, "next-save", str(self.count), self.path),
        }

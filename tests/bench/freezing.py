"""The jobs of a model that is 99% frozen: saving all of it, what has changed, or what trains."""

import argparse
import shutil
from dataclasses import dataclass, field
from pathlib import Path

import libckpt
import torch
from contestants import Cost, evict, timed
from racing import Turn, race
from results import Results
from workloads import gpt2

FROZEN = "a model that is 99% frozen"
PLAIN, INCREMENTAL, TRAINABLE = "a plain save", "an incremental save", "a save of trainable()"
COLD_LOAD = "a cold load"

SPEED_TARGETS = [(FROZEN, INCREMENTAL, COLD_LOAD, 1 / 1.5), (FROZEN, TRAINABLE, PLAIN, 20.0)]
CHECKPOINTS, SPACE_TARGET = 10, 1.2
TRAINED_SHARE = 0.01


class Tuning:
    """GPT-2 small, of which the last tensors that fit into the trained share learn with Adam."""

    def __init__(self, shrink: int) -> None:
        self.model = torch.nn.ParameterList(gpt2(shrink).values()).requires_grad_(False)
        room = TRAINED_SHARE * sum(each.numel() for each in self.model)
        self.trained = []
        for parameter in reversed(list(self.model)):
            if parameter.numel() <= room:
                room -= parameter.numel()
                self.trained.append(parameter.requires_grad_(True))
        self.optimizer = torch.optim.Adam(self.trained)

    def learn(self) -> None:
        for parameter in self.trained:
            parameter.grad = torch.ones_like(parameter)
        self.optimizer.step()
        self.optimizer.zero_grad()


@dataclass
class Saver:
    """Saves into one run throughout, and prunes it off the clock."""

    run: libckpt.Run
    tuning: Tuning
    item: object
    step: int = field(default=0, init=False)

    @property
    def state(self) -> dict[str, object]:
        return {"model": self.item, "optimizer": self.tuning.optimizer}

    def save(self) -> Cost:
        self.step += 1
        self.tuning.learn()
        return timed(self.run.save, self.step, self.state)

    def save_turn(self, _folder: Path) -> dict[str, Cost]:
        evict(Path(self.run.path))
        cost = self.save()
        self.run.prune(keep_last=1)
        return {FROZEN: cost}

    def load_turn(self, _folder: Path) -> dict[str, Cost]:
        evict(Path(self.run.path))
        return {FROZEN: timed(self.run.resume, self.state)}


def space_of(folder: Path, pattern: str) -> int:
    """Counts a hard link once. It cannot see that reflinks share their blocks."""
    files = (path.stat() for path in folder.rglob(pattern) if path.is_file())
    return sum({each.st_ino: each.st_blocks * 512 for each in files}.values())


def print_space(tuning: Tuning, folder: Path) -> None:
    """Adam's moments triple what each checkpoint adds, so the model is also shown alone."""
    saver = Saver(libckpt.Run(folder, incremental=True), tuning, tuning.model)
    for _ in range(CHECKPOINTS):
        saver.save()
    for what, pattern in ("with Adam", "*"), ("the model alone", "model*"):
        one = space_of(folder / "checkpoint-1", pattern)
        ratio = space_of(folder, pattern) / one
        verdict = "met" if ratio <= SPACE_TARGET else "missed"
        print(
            f"frozen: {CHECKPOINTS} incremental checkpoints, {what}, take {ratio:.2f}x the "
            f"{one / 1e6:.0f} MB of one; the target of {SPACE_TARGET}x is {verdict}"
        )
    shutil.rmtree(folder)


def measure(arguments: argparse.Namespace, scratch: Path) -> Results:
    tuning = Tuning(arguments.shrink)
    print_space(tuning, scratch / "space")
    model = tuning.model
    plain = Saver(libckpt.Run(scratch / "plain"), tuning, model)
    incremental = Saver(libckpt.Run(scratch / "incremental", incremental=True), tuning, model)
    apart = Tuning(arguments.shrink)  # After a load into the base, trainable() checksums it again.
    partial = Saver(libckpt.Run(scratch / "trainable"), apart, libckpt.trainable(apart.model))
    turns: dict[str, Turn] = {
        PLAIN: plain.save_turn,
        COLD_LOAD: plain.load_turn,
        INCREMENTAL: incremental.save_turn,
        TRAINABLE: partial.save_turn,
    }
    return race(turns, scratch / "turn", arguments.rounds)

"""The loop job: how much saving every few steps slows a real training loop."""

from concurrent.futures import Future
from pathlib import Path

import libckpt
import torch
import torch.distributed.checkpoint as dcp
from contestants import Cost, sync, timed

LOOP, NO_SAVES = "training loop", "no saves"
STEPS, SAVE_EVERY = 9, 3
LAYERS, WIDTH, HEADS, TOKENS = 8, 512, 8, 64

State = dict[str, torch.nn.Module | torch.optim.Optimizer]


class Saver:
    """A way to save from the loop. This one saves nothing."""

    def save(self, state: State, folder: Path) -> None:
        """Saves, or starts to. `folder` is a new name."""

    def wait(self) -> None:
        """Returns once every save is durable."""

    def tidy(self) -> None:
        """Frees the disk, off the clock: no contestant pays for deleting."""


class RunSaver(Saver):
    """Saves into one run throughout, as a trainer does, so that its snapshot buffer is reused."""

    def __init__(self, run: libckpt.Run, **how: bool) -> None:
        self.run, self.how, self.step = run, how, 0

    def save(self, state: State, folder: Path) -> None:
        self.step += 1
        self.run.save(self.step, state, **self.how)

    def wait(self) -> None:
        self.run.wait()

    def tidy(self) -> None:
        self.run.prune(keep_last=1)


class TorchSaver(Saver):
    def save(self, state: State, folder: Path) -> None:
        folder.mkdir()
        torch.save({name: item.state_dict() for name, item in state.items()}, folder / "state.pt")
        sync(folder)


class AsyncSaver(Saver):
    """One save at a time, as torch's documentation advises."""

    pending: Future | None = None

    def save(self, state: State, folder: Path) -> None:
        self.wait()
        self.pending = dcp.async_save(state, checkpoint_id=folder, no_dist=True)

    def wait(self) -> None:
        if self.pending:
            self.pending.result()
            self.pending = None


def savers(scratch: Path) -> dict[str, Saver]:
    def run(name: str, compress: bool = False) -> libckpt.Run:
        return libckpt.Run(scratch / name, compress=compress)

    return {
        NO_SAVES: Saver(),
        "libckpt, blocking": RunSaver(run("blocking")),
        "libckpt, copying": RunSaver(run("copying"), wait=False),
        "libckpt, copy=False": RunSaver(run("borrowing"), wait=False, copy=False),
        "libckpt, copying, compressed": RunSaver(run("compressed", compress=True), wait=False),
        "torch.save": TorchSaver(),
        "torch.distributed.checkpoint.async_save": AsyncSaver(),
    }


class Trainer:
    """A transformer under AdamW, which learns to map one fixed batch to another."""

    def __init__(self, shrink: int) -> None:
        torch.manual_seed(0)
        width = HEADS * max(1, WIDTH // HEADS // shrink)
        layers = (torch.nn.TransformerEncoderLayer(width, HEADS, 4 * width) for _ in range(LAYERS))
        self.model = torch.nn.Sequential(*layers)
        self.optimizer = torch.optim.AdamW(self.model.parameters(), lr=1e-5)
        self.inputs, self.targets = torch.randn(2, TOKENS, 1, width)
        self._step()  # The moments exist from here on.

    @property
    def state_bytes(self) -> int:
        return 3 * sum(parameter.nbytes for parameter in self.model.parameters())

    def take_turn(self, saver: Saver, folder: Path) -> dict[str, Cost]:
        cost = timed(self._train, saver, folder)
        saver.tidy()
        return {LOOP: cost}

    def _train(self, saver: Saver, folder: Path) -> None:
        state: State = {"model": self.model, "optimizer": self.optimizer}
        for step in range(STEPS):
            # Each save has a whole interval after it, as all but the last have in a long run.
            if step % SAVE_EVERY == 0:
                saver.save(state, folder / str(step))
            self._step()
        saver.wait()

    def _step(self) -> None:
        torch.nn.functional.mse_loss(self.model(self.inputs), self.targets).backward()
        self.optimizer.step()
        self.optimizer.zero_grad()

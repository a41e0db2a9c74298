"""The stall job: how long a background save keeps the training loop waiting."""

from dataclasses import dataclass, field
from pathlib import Path

import libckpt
import torch
import torch.distributed.checkpoint as dcp
from contestants import Cost, timed
from workloads import Tensors

STALL = "stall of a background save"
COPYING, BORROWING = "libckpt, copying", "libckpt, copy=False"
ASYNC_SAVE = "torch.distributed.checkpoint.async_save"


def trainer_state(weights: Tensors) -> dict[str, object]:
    """A real model and optimizer, so that the stall includes their state_dict() calls."""
    model = torch.nn.ParameterList(weights.values())
    optimizer = torch.optim.AdamW(model.parameters())
    for parameter in model:
        parameter.grad = torch.ones_like(parameter)
    optimizer.step()
    optimizer.zero_grad()
    return {"model": model, "optimizer": optimizer}


@dataclass
class Background:
    """Saves into one run throughout, as a trainer does, so that its snapshot buffer is reused."""

    run: libckpt.Run
    state: dict[str, object]
    copy: bool
    step: int = field(default=0, init=False)

    def take_turn(self, _folder: Path) -> dict[str, Cost]:
        self.step += 1
        cost = timed(lambda: self.run.save(self.step, self.state, wait=False, copy=self.copy))
        self.run.wait()
        return {STALL: cost}


def async_save_turn(state: dict[str, object], folder: Path) -> dict[str, Cost]:
    futures = []
    cost = timed(lambda: futures.append(dcp.async_save(state, checkpoint_id=folder, no_dist=True)))
    futures[0].result()
    return {STALL: cost}

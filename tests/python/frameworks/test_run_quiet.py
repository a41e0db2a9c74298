"""An ordinary torch job, killed and resumed, logs no warning. As a script, this is the job."""

import logging
import os
import signal
import subprocess
import sys
import warnings

import libckpt
import torch
from torch import nn

STEPS = 12


def job(folder, killed_at):
    logging.basicConfig(level=logging.INFO, format="%(levelname)s %(message)s")
    torch.manual_seed(0)
    model = nn.Sequential(nn.Embedding(9, 4), nn.BatchNorm1d(4), nn.Dropout(), nn.Linear(4, 9))
    model[3].weight = model[0].weight
    groups = [
        {"params": [each for each in model.parameters() if each.dim() > 1]},
        {"params": [each for each in model.parameters() if each.dim() == 1], "weight_decay": 0},
    ]
    optimizer = torch.optim.AdamW(groups, 0.01)
    scheduler = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, STEPS)
    scaler = torch.amp.GradScaler("cpu")
    state = {"model": model, "optimizer": optimizer, "scheduler": scheduler, "scaler": scaler}
    state |= {"rng": libckpt.rng, "stats": {"examples": 0}}
    warnings.simplefilter("error")
    with libckpt.Run(folder, keep_last=2, keep_best=2, metric="loss", mode="min") as run:
        found = run.resume(state)
        for step in range(found.step + 1 if found else 1, STEPS + 1):
            words = torch.randint(9, (16,))
            loss = nn.functional.cross_entropy(model(words), words)
            scaler.scale(loss).backward()
            scaler.step(optimizer)
            scaler.update()
            scheduler.step()
            optimizer.zero_grad()
            state["stats"]["examples"] += len(words)
            ways = {}, {"wait": False}, {"wait": False, "copy": False}
            run.save(step, state, {"loss": loss}, **ways[step % 3])
            if step == killed_at:
                os.kill(os.getpid(), signal.SIGKILL)


def test_an_ordinary_run_logs_no_warning(tmp_path):
    lines = []
    for killed_at in (3, 7, 0):  # After a save, during one, and never.
        command = [sys.executable, __file__, tmp_path, str(killed_at)]
        result = subprocess.run(command, capture_output=True, text=True, check=False)
        assert result.returncode == (-signal.SIGKILL if killed_at else 0), result.stderr
        lines += result.stderr.splitlines()
    assert [line for line in lines if not line.startswith("INFO ")] == []
    assert sum("resumed step" in line for line in lines) == 2
    assert libckpt.Run(tmp_path).latest().load("stats") == {"examples": 16 * STEPS}


if __name__ == "__main__":
    job(sys.argv[1], int(sys.argv[2]))

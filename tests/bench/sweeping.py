"""The sweep job: a dry run over many of Trainer's runs, and over a tenth as many."""

import json
import random
from pathlib import Path

import safetensors.torch
import torch
from contestants import Cost, run_native

SWEEP = "dry-run sweep"
MANY_RUNS, FEW_RUNS = "1,000 runs", "100 runs"
RUNS = {MANY_RUNS: 1000, FEW_RUNS: 100}
STEPS = range(100, 1001, 100)


def write_runs(root: Path, count: int) -> None:
    """A dry run reads no tensor's data, so the model can be tiny."""
    generator = random.Random(0)
    weights = safetensors.torch.save({"weight": torch.zeros(4)})
    for number in range(count):
        history: list[dict[str, float]] = []
        state = {"log_history": history, "trial_params": {"learning_rate": generator.random()}}
        for step in STEPS:
            history.append({"step": step, "eval_loss": generator.random()})
            folder = root / f"run-{number}" / f"checkpoint-{step}"
            folder.mkdir(parents=True)
            (folder / "model.safetensors").write_bytes(weights)
            (folder / "trainer_state.json").write_text(json.dumps(state | {"global_step": step}))


def sweep_turn(program: Path, root: Path, _folder: Path) -> dict[str, Cost]:
    return {SWEEP: run_native(program, "sweep", root)}

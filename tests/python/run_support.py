"""States and damage for the tests of runs."""

import itertools
import json
import math

import numpy as np
import safetensors.numpy


def at(step):
    """A state whose every value says which step it is from."""
    return {"model": {"w": np.full(4, step, np.float32)}, "optimizer": {"step": step}}


def steps(run):
    return [checkpoint.step for checkpoint in run.checkpoints()]


def flip_last_byte(path):
    data = bytearray(path.read_bytes())
    data[-1] ^= 1
    path.write_bytes(data)


def write_trainer_run(folder, losses, **parameters):
    """What Trainer leaves after evaluating and saving at steps 10, 20 and so on."""
    state = {"log_history": [], "best_metric": math.inf, "trial_params": parameters}
    for step, loss in zip(itertools.count(10, 10), losses):
        checkpoint = folder / f"checkpoint-{step}"
        checkpoint.mkdir(parents=True)
        safetensors.numpy.save_file(at(step)["model"], checkpoint / "model.safetensors")
        for name in ("config.json", "vocab.json", "optimizer.pt", "rng_state.pth"):
            (checkpoint / name).write_text("{}")
        state["global_step"] = step
        state["log_history"].append({"step": step, "eval_loss": loss})
        if loss < state["best_metric"]:
            state |= {"best_metric": loss, "best_model_checkpoint": f"moved/{checkpoint.name}"}
        (checkpoint / "trainer_state.json").write_text(json.dumps(state))
    return folder


def visible(folder):
    return sorted(path.name for path in folder.glob("[!.]*"))

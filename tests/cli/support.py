"""Running the ckpt program, and making the runs that it is tried on."""

import json
import os
import subprocess

import libckpt
import numpy as np
import safetensors.numpy

PROGRAM = os.path.abspath(os.environ["CKPT"])
COMMANDS = [
    "inspect",
    "verify",
    "diff",
    "ls",
    "prune",
    "sweep",
    "export",
    "convert",
    "average",
    "pin",
    "unpin",
    "score",
    "push",
    "pull",
]
LOSSES = {100: 0.9, 200: 0.3, 300: 0.5, 400: 0.4, 500: 0.6}
BY_LOSS = {"metric": "loss", "mode": "min"}


def ckpt(*arguments, status=0, locale="C.UTF-8", **options):
    """Runs the program and checks its exit status. Its output must be UTF-8."""
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | options
    result = subprocess.run(
        [PROGRAM, *map(str, arguments)],
        env=os.environ | {"LC_ALL": locale},
        encoding="utf-8",
        timeout=60,
        **options,
    )
    # A sanitizer exits with 1, as an expected failure does.
    assert "Sanitizer" not in (result.stderr or "")
    assert "runtime error" not in (result.stderr or "")
    assert result.returncode == status, result.stderr
    return result


def parse(text):
    def refuse(constant):
        raise ValueError(f"{constant} is not JSON")

    return json.loads(text, parse_constant=refuse)


def report(*arguments, status=0):
    parsed = parse(ckpt("--json", *arguments, status=status).stdout)
    assert ("error" in parsed) == (status != 0)
    return parsed


def floats(value, *shape):
    return np.full(shape, value, np.float32)


def weights(step):
    return {"h.0.weight": floats(step, 16, 16), "h.1.weight": floats(-step, 16, 16)}


def make_run(path, losses=LOSSES, **policy):
    """Saves a checkpoint for each step. A loss of None leaves it unscored."""
    with libckpt.Run(path, **policy) as run:
        for step, loss in losses.items():
            state = {"model": weights(step), "optimizer": {"moment": floats(0.5, 64)}}
            metrics = {} if loss is None else {"loss": loss}
            run.save(step, state, metrics=metrics, files={"config.json": b"{}"})
    return path


def make_trainer_run(path, losses=LOSSES, parameters=None):
    """What Trainer leaves when it minimises eval_loss. A loss of None means no evaluation."""
    state = {"best_metric": None, "best_model_checkpoint": None, "log_history": []}
    state["trial_params"] = parameters
    lowest = float("inf")
    for step, loss in losses.items():
        folder = path / f"checkpoint-{step}"
        folder.mkdir(parents=True)
        when = {"epoch": step / 100, "step": step}
        state["log_history"].append(when | {"grad_norm": 1.5, "learning_rate": 1e-4, "loss": 2.5})
        if loss is not None:
            speed = {"eval_runtime": 0.7, "eval_samples_per_second": 9, "eval_steps_per_second": 3}
            state["log_history"].append(when | speed | {"eval_loss": loss, "eval_f1": 0.75})
            if loss < lowest:
                lowest, state["best_model_checkpoint"] = loss, f"elsewhere/{folder.name}"
            state["best_metric"] = lowest
        safetensors.numpy.save_file(weights(step), folder / "model.safetensors", {"format": "pt"})
        for name in ("config.json", "tokenizer.json", "optimizer.pt", "rng_state.pth"):
            (folder / name).write_text("{}")
        (folder / "trainer_state.json").write_text(json.dumps(state | {"global_step": step}))
    return path


def steps(run):
    return sorted(int(folder.name.split("-")[1]) for folder in run.glob("checkpoint-*"))


def listing(run):
    return {entry["step"]: entry for entry in report("ls", run)["checkpoints"]}


def snapshot(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def flip_last_bit(path):
    data = path.read_bytes()
    path.write_bytes(data[:-1] + bytes([data[-1] ^ 1]))


def row(text, first):
    """The words of the one line that starts with the word `first`."""
    (words,) = [line.split() for line in text.splitlines() if line.split()[:1] == [first]]
    return words

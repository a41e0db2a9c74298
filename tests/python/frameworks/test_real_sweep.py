"""The ckpt command on what a real Optuna search through Trainer leaves behind.

A callback watches the search, so what is expected does not come from the files that ckpt reads.
"""

import json
import math
import os
import shutil
import subprocess
import time

import optuna
import pytest
import torch
from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainerCallback, TrainingArguments

# The high rates overfit, so that their best step is not their last. The winner comes last.
RATES = [0.003, 0.05, 1e30, 0.0001, 0.02, 0.001, 0.008]
RUNS = [f"run-{number}" for number in range(len(RATES))]
DIVERGED = "run-2"
STEPS = [10, 20, 30, 40]
MODE = ("--mode", "min")

with_and_without_metric = pytest.mark.parametrize(
    "ranking", [("--metric", "eval_loss", *MODE), MODE], ids=["eval_loss", "best_metric"]
)


class ListedRates(optuna.samplers.RandomSampler):
    def sample_independent(self, study, trial, name, distribution):
        return RATES[trial.number]


class Witness(TrainerCallback):
    """Holds the loss and the weights of each (run, step)."""

    def __init__(self):
        self.losses, self.weights = {}, {}

    def on_evaluate(self, args, state, control, metrics, model, **_):
        key = RUNS[RATES.index(args.learning_rate)], state.global_step
        self.losses[key] = metrics["eval_loss"]
        self.weights[key] = {name: value.clone() for name, value in model.state_dict().items()}

    def ranked(self, runs):
        """The best (run, step) of each of `runs` that has a number, from best to worst."""
        best = [min(((run, step) for step in STEPS), key=self.losses.get) for run in runs]
        return sorted(
            (key for key in best if not math.isnan(self.losses[key])), key=self.losses.get
        )


def noisy_counting(seed, rows):
    generator = torch.Generator().manual_seed(seed)
    tokens = (torch.randint(32, (rows, 1), generator=generator) + torch.arange(8)) % 32
    noisy = torch.rand(rows, 8, generator=generator) < 0.2
    tokens = torch.where(noisy, torch.randint(32, (rows, 8), generator=generator), tokens)
    return [{"input_ids": row, "labels": row} for row in tokens]


def make_trainer(folder, witness, **changes):
    sizes = {"vocab_size": 32, "n_positions": 8, "n_embd": 16, "n_layer": 1, "n_head": 2}
    settings = {
        "max_steps": STEPS[-1],
        "save_steps": 10,
        "logging_steps": 10,
        "eval_strategy": "steps",
        "metric_for_best_model": "eval_loss",
        "lr_scheduler_type": "constant",
        "per_device_train_batch_size": 16,
        "per_device_eval_batch_size": 32,
        "use_cpu": True,
        "disable_tqdm": True,
    }
    return Trainer(
        model_init=lambda: GPT2LMHeadModel(GPT2Config(bos_token_id=0, eos_token_id=0, **sizes)),
        args=TrainingArguments(str(folder), **settings | changes),
        train_dataset=noisy_counting(0, 16),
        eval_dataset=noisy_counting(1, 32),
        callbacks=[witness],
    )


@pytest.fixture(scope="module")
def search(tmp_path_factory):
    folder, witness = tmp_path_factory.mktemp("search"), Witness()
    make_trainer(folder, witness).hyperparameter_search(
        hp_space=lambda trial: {"learning_rate": trial.suggest_float("learning_rate", 0, 1e30)},
        n_trials=len(RATES),
        backend="optuna",
        sampler=ListedRates(),
        pruner=optuna.pruners.NopPruner(),
    )
    assert all(math.isnan(witness.losses[DIVERGED, step]) for step in STEPS)
    assert {step for _, step in witness.ranked(RUNS)[:4]} > {STEPS[-1]}
    assert witness.ranked(RUNS)[0][0] == RUNS[-1]
    return folder, witness


@pytest.fixture
def seen(search):
    return search[1]


@pytest.fixture
def root(search, tmp_path):
    """A copy of the search, in which every stored path is stale. It ended an hour ago."""
    root = shutil.copytree(search[0], tmp_path / "search")
    then = time.time() - 3600
    for path in root.rglob("*"):
        os.utime(path, (then, then))
    return root


def ckpt(*arguments):
    command = [os.environ["CKPT"], "--json", *map(str, arguments)]
    return json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)


def left(root):
    folders = root.glob("run-*/checkpoint-*")
    return {(path.parent.name, int(path.name.removeprefix("checkpoint-"))) for path in folders}


def whole(*runs):
    return {(run, step) for run in runs for step in STEPS}


def snapshot(*tops):
    """Of everything at and under `tops`: which file it is, when it was written, and its bytes."""
    found = {}
    for top in tops:
        for path in [top] if top.is_symlink() else [top, *top.rglob("*")]:
            status = path.lstat()
            found[path] = status.st_ino, status.st_mtime_ns, path.is_file() and path.read_bytes()
    return found


def assert_holds(release, weights):
    loaded = GPT2LMHeadModel.from_pretrained(release, local_files_only=True)
    torch.testing.assert_close(loaded.state_dict(), weights, rtol=0, atol=0)
    names = {path.name for path in release.glob("[!.]*")}
    assert names == {"config.json", "generation_config.json", "model.safetensors"}


@with_and_without_metric
def test_a_search_is_swept_to_the_right_four(root, seen, ranking):
    ranked = seen.ranked(RUNS)
    kept = [root / run / f"checkpoint-{step}" for run, step in ranked[:4]]
    before = snapshot(*kept)
    doomed = [path for path in root.glob("*/*/*") if path.parent not in kept]
    freed = sum(path.stat().st_size for path in doomed)

    board = ckpt("sweep", root, *ranking, "--final", "--export", root / "best")

    assert left(root) == set(ranked[:4])
    assert snapshot(*kept) == before
    assert board["bytes_freed"] == freed
    *numbered, last = board["trials"]
    assert [(trial["name"], trial["step"]) for trial in numbered] == ranked
    assert (last["name"], last["standing"]) == (DIVERGED, "diverged")
    assert_holds(root / "best", seen.weights[ranked[0]])


@with_and_without_metric
def test_a_dry_run_writes_nothing_and_shows_the_same_plan(root, ranking):
    command = "sweep", root, *ranking, "--final", "--export", root.parent / "best"
    before = snapshot(root.parent)
    planned = ckpt(*command, "--dry-run")
    assert snapshot(root.parent) == before
    assert planned["bytes_freed"] > 0
    assert planned | {"dry_run": False} == ckpt(*command)


@with_and_without_metric
def test_a_second_sweep_changes_nothing_and_knows_every_trial(root, seen, ranking):
    command = "sweep", root, *ranking, "--final", "--export", root.parent / "best"
    ckpt(*command)
    before = snapshot(root.parent)
    board = ckpt(*command)
    assert snapshot(root.parent) == before
    assert board["bytes_freed"] == 0

    for run in set(RUNS) - {run for run, _ in left(root)}:
        shutil.rmtree(root / run, ignore_errors=True)
    trials = {trial["name"]: trial for trial in ckpt(*command)["trials"]}
    assert [trials[run]["parameters"] for run in RUNS] == [{"learning_rate": r} for r in RATES]
    for run, step in seen.ranked(RUNS):
        assert (trials[run]["step"], trials[run]["score"]) == (step, seen.losses[run, step])
    assert trials[DIVERGED]["standing"] == "diverged"


@with_and_without_metric
def test_live_runs_are_left_alone_until_the_final_sweep(root, seen, ranking):
    os.utime(root / "run-0/checkpoint-40/trainer_state.json")
    live = ["run-0", *RUNS[-2:]]
    before = snapshot(*(root / run for run in live))
    command = "sweep", root, *ranking, "--export", root / "best"

    ckpt(*command)
    finished = seen.ranked(set(RUNS) - set(live))
    assert snapshot(*(root / run for run in live)) == before
    assert left(root) - whole(DIVERGED) == whole(*live) | set(finished)
    assert_holds(root / "best", seen.weights[finished[0]])

    ckpt(*command, "--final")
    assert left(root) == set(seen.ranked(RUNS)[:4])
    assert_holds(root / "best", seen.weights[seen.ranked(RUNS)[0]])


def test_a_worse_model_never_replaces_the_export(root, seen):
    command = "sweep", root, *MODE, "--final", "--export", root / "best"
    winner = seen.ranked(RUNS)[0]
    ckpt(*command)
    shutil.rmtree(root / winner[0])
    ckpt(*command)
    assert_holds(root / "best", seen.weights[winner])


def test_the_zero_that_trainer_logs_for_a_nan_loss_does_not_win(root):
    board = ckpt("sweep", root, "--metric", "loss", *MODE, "--final", "--dry-run")
    assert board["trials"][0]["standing"] == "ranked"
    assert board["trials"][0]["name"] != DIVERGED


def test_symlinks_foreign_files_and_lookalikes_are_untouched(root, seen):
    outside = shutil.copytree(root / "run-3", root.parent / "outside")
    loser, sample = root / "run-3", outside / "checkpoint-10"
    links = {root / "run-00": outside, loser / "checkpoint-50": sample, root / "loop": root}
    for link, target in links.items():
        link.symlink_to(target)
    names = ["checkpoint-10.bak", "checkpoint-best", "tmp-checkpoint-60", "checkpoint-"]
    copies = [shutil.copytree(sample, loser / name) for name in names]
    files = [
        root / "study.db",
        loser / "notes.txt",
        loser / "checkpoint-70",
        loser / "checkpoint-80/thesis.tex",
        root / "data/checkpoint-10/rows.csv",
    ]
    for file in files:
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text("mine")
    (loser / "checkpoint-20/data").symlink_to(outside)
    before = snapshot(outside, *links, *copies, *files)

    ckpt("sweep", root, *MODE, "--final")

    assert snapshot(outside, *links, *copies, *files) == before
    there = {key for key in whole(*RUNS) if (root / key[0] / f"checkpoint-{key[1]}").exists()}
    assert there == set(seen.ranked(RUNS)[:4])


def test_trainer_resumes_exactly_from_a_run_that_ckpt_managed(root, seen):
    name, best = "run-4", 10
    assert seen.ranked([name]) == [(name, best)]
    run = root / name
    (run / "checkpoint-40").rename(root / "set-aside")
    kept = run / "checkpoint-10", run / "checkpoint-30"
    before = snapshot(*kept)

    listed = ckpt("ls", run, *MODE)["checkpoints"]
    losses = {(name, entry["step"]): entry["metrics"]["eval_loss"] for entry in listed}
    assert losses == {(name, step): seen.losses[name, step] for step in STEPS[:-1]}
    assert [entry["step"] for entry in listed if entry["best"]] == [best]
    assert ckpt("verify", run)["result"] == "unverified"

    ckpt("score", run, 20, "bleu=0.5")
    ckpt("export", run, root / "by-bleu", "--metric", "bleu", "--mode", "max")
    assert_holds(root / "by-bleu", seen.weights[name, 20])
    ckpt("pin", run, "best", *MODE)
    ckpt("prune", run, "--keep-last", 1)
    assert set(run.glob("checkpoint-*")) == set(kept)
    assert snapshot(*kept) == before

    again = Witness()
    make_trainer(run, again, learning_rate=RATES[4]).train(resume_from_checkpoint=True)
    assert list(again.weights) == [(name, 40)]
    torch.testing.assert_close(again.weights[name, 40], seen.weights[name, 40], rtol=0, atol=0)

"""The callback under a real Trainer. Run as a program, this file is one that dies in a save."""

import ctypes
import logging
import os
import resource
import shutil
import signal
import subprocess
import sys
from copy import deepcopy
from pathlib import Path

import libckpt
import pytest
import torch
from libckpt import _native
from libckpt._plugins import retention_callback
from libckpt.torch import load_file
from libckpt.transformers import RetentionCallback, last_checkpoint
from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainerCallback, TrainingArguments

ERRORS = {2: 0.5, 4: 0.1, 6: 0.4, 8: 0.3, 10: 0.6}
BY_ERROR = {"metric_for_best_model": "error", "greater_is_better": False}

pytestmark = pytest.mark.filterwarnings("ignore")


def new_model():
    sizes = {"vocab_size": 32, "n_positions": 8, "n_embd": 16, "n_layer": 1, "n_head": 2}
    return GPT2LMHeadModel(GPT2Config(**sizes, bos_token_id=0, eos_token_id=0))


def arguments(folder, **more):
    settings = {
        "max_steps": 10,
        "save_steps": 2,
        "eval_strategy": "steps",
        "eval_steps": 2,
        "per_device_train_batch_size": 2,
        "learning_rate": 1e-2,
        "use_cpu": True,
        "disable_tqdm": True,
        "report_to": [],
    }
    return TrainingArguments(str(folder), **settings | more)


def trainer(folder, *callbacks, **more):
    rows = torch.randint(32, (12, 8), generator=torch.Generator().manual_seed(0))
    data = [{"input_ids": row, "labels": row} for row in rows]
    made = Trainer(
        model_init=new_model,
        args=arguments(folder, **more),
        train_dataset=data,
        eval_dataset=data[:2],
        compute_metrics=lambda _: {"error": ERRORS[made.state.global_step]},
        callbacks=list(callbacks),
    )
    return made


def steps(folder):
    return sorted(int(path.name.split("-")[1]) for path in folder.glob("checkpoint-*"))


def assert_same_weights(ours, theirs):
    torch.testing.assert_close(load_file(ours), load_file(theirs), rtol=0, atol=0)


def cut(file):
    os.truncate(file, file.stat().st_size // 2)


class DieInSave(TrainerCallback):
    """At step 8, the kernel lets the weights through and signals inside the larger optimizer.pt."""

    die = ctypes.CFUNCTYPE(None, ctypes.c_int)(lambda _: os.kill(os.getpid(), signal.SIGKILL))

    def on_evaluate(self, args, state, control, **context):
        if state.global_step == 8:
            limit = Path(args.output_dir, "checkpoint-6/model.safetensors").stat().st_size + 1000
            ctypes.CDLL(None).signal(signal.SIGXFSZ, self.die)
            resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit))


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    """An uninterrupted run without libckpt."""
    folder = tmp_path_factory.mktemp("plain")
    trainer(folder).train()
    return folder


@pytest.fixture
def copy(plain, tmp_path):
    return Path(shutil.copytree(plain, tmp_path / "copy"))


def test_a_trainer_killed_in_a_save_resumes_exactly(plain, tmp_path):
    killed = subprocess.run([sys.executable, __file__, tmp_path], capture_output=True)
    assert killed.returncode == -signal.SIGKILL, killed.stderr
    assert steps(tmp_path) == [6, 8]
    assert (tmp_path / "checkpoint-8/optimizer.pt").exists()
    with pytest.raises(FileNotFoundError, match="checkpoint-8/trainer_state.json"):
        trainer(tmp_path).train(resume_from_checkpoint=True)

    resumed = trainer(tmp_path, RetentionCallback(keep_last=1))
    assert last_checkpoint(resumed.args) == str(tmp_path / "checkpoint-6")
    resumed.train(resume_from_checkpoint=last_checkpoint(resumed.args))
    assert steps(tmp_path) == [10]
    assert_same_weights(tmp_path / "checkpoint-10", plain / "checkpoint-10")


def test_the_rules_prune_and_the_export_is_the_best(plain, tmp_path):
    callback = RetentionCallback(keep_best=2, mode="min", export=tmp_path / "best")
    trainer(tmp_path / "out", callback, **BY_ERROR).train()
    assert steps(tmp_path / "out") == [4, 8, 10]
    assert_same_weights(tmp_path / "best", plain / "checkpoint-4")
    assert not (tmp_path / "best/optimizer.pt").exists()


def test_the_export_never_gets_worse_under_keep_last(plain, tmp_path):
    rules = {"keep_last": 1, "metric": "eval_error", "mode": "min"}
    trainer(tmp_path / "out", RetentionCallback(export=tmp_path / "best", **rules)).train()
    assert_same_weights(tmp_path / "best", plain / "checkpoint-4")


def test_the_best_of_trainer_survives_keep_last(plain, tmp_path):
    made = trainer(
        tmp_path, RetentionCallback(keep_last=1), load_best_model_at_end=True, **BY_ERROR
    )
    made.train()
    assert steps(tmp_path) == [4, 10]
    assert not any(each.pinned for each in libckpt.Run(tmp_path).checkpoints())
    made.save_model(tmp_path / "final")
    assert_same_weights(tmp_path / "final", plain / "checkpoint-4")


@pytest.mark.parametrize(
    ("name", "trials"), [(None, ["run-0", "run-1"]), (lambda t: f"t{t.number}", ["t0", "t1"])]
)
def test_each_trial_is_pruned_and_exported(tmp_path, name, trials):
    callback = RetentionCallback(keep_best=1, mode="min", export=tmp_path / "best")
    trainer(tmp_path / "out", callback, max_steps=6, **BY_ERROR).hyperparameter_search(
        lambda trial: {"learning_rate": 0.01 * (1 + trial.number)},
        n_trials=2,
        backend="optuna",
        hp_name=name,
    )
    for trial in trials:
        assert steps(tmp_path / "out" / trial) == [4, 6]
        assert_same_weights(tmp_path / "best" / trial, tmp_path / "out" / trial / "checkpoint-4")


def test_export_best_follows_the_saves_and_keeps_a_model_card(tmp_path, caplog):
    class Carded(RetentionCallback):
        def on_save(self, *arguments, **context):
            super().on_save(*arguments, **context)
            (tmp_path / "best/README.md").touch()

    callback = Carded(keep_last=1, mode="min", export_best=tmp_path / "best")
    trainer(tmp_path / "out", callback, **BY_ERROR).train()
    assert_same_weights(tmp_path / "best", tmp_path / "out/checkpoint-4")
    assert (tmp_path / "best/README.md").exists()
    assert not [each for each in caplog.record_tuples if each[:2] == ("libckpt", logging.WARNING)]
    deepcopy(callback)  # It holds no open run once the training is over.


def test_a_failed_export_only_warns(tmp_path, caplog):
    (tmp_path / "notes.txt").write_text("mine")
    callback = RetentionCallback(keep_best=1, mode="min", export=tmp_path)
    trainer(tmp_path / "out", callback, **BY_ERROR).train()
    assert steps(tmp_path / "out") == [4, 10]
    assert "the export failed" in caplog.text


def test_what_cannot_be_synced_prunes_nothing(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(retention_callback, "sync", lambda path: _native.sync(path / "absent"))
    trainer(tmp_path, RetentionCallback(keep_last=1), max_steps=4).train()
    assert steps(tmp_path) == [2, 4]
    assert "pruning failed" in caplog.text


@pytest.mark.parametrize(
    ("rules", "settings", "message"),
    [
        ({"keep_last": 1}, {"save_total_limit": 2}, "save_total_limit"),
        ({"keep_last": 0}, {}, "keep_last"),
        ({"keep_best": 1}, BY_ERROR, "give mode"),
        ({"mode": "min"}, {}, "metric_for_best_model"),
        ({"mode": "min"}, {"metric_for_best_model": "error"}, "greater_is_better=False"),
    ],
)
def test_bad_settings_fail_before_the_first_step(tmp_path, rules, settings, message):
    made = trainer(tmp_path, RetentionCallback(**rules), **settings)
    with pytest.raises(libckpt.Error, match=message):
        made.train()
    assert made.state.global_step == 0


def test_training_below_a_whole_checkpoint_needs_rewind(copy):
    for start in (None, str(copy / "checkpoint-4")):
        with pytest.raises(FileExistsError, match="rewind=True"):
            trainer(copy, RetentionCallback(keep_last=1)).train(start)
    assert steps(copy) == [2, 4, 6, 8, 10]
    trainer(copy, RetentionCallback(rewind=True), max_steps=6).train(str(copy / "checkpoint-4"))
    assert steps(copy) == [2, 4, 6]
    assert len(list(copy.glob(".ckpt/rewound-*/checkpoint-*"))) == 3


def test_a_step_is_saved_again_without_its_stale_files(copy):
    cut(copy / "checkpoint-10/rng_state.pth")
    (copy / "checkpoint-10/stale.txt").touch()
    resumed = trainer(copy, RetentionCallback())
    resumed.train(last_checkpoint(resumed.args))
    assert not (copy / "checkpoint-10/stale.txt").exists()
    assert len(list(copy.glob(".ckpt/*/checkpoint-10/stale.txt"))) == 1


@pytest.mark.parametrize("harm", [cut, os.remove])
@pytest.mark.parametrize(
    "name",
    ["model.safetensors", "optimizer.pt", "scheduler.pt", "rng_state.pth", "trainer_state.json"],
)
def test_a_resume_passes_over_a_flawed_checkpoint(copy, name, harm):
    harm(copy / "checkpoint-10" / name)
    assert last_checkpoint(arguments(copy)) == str(copy / "checkpoint-8")


def test_a_resume_passes_over_a_save_that_has_not_ended(copy):
    (copy / "checkpoint-10/checkpoint-is-incomplete.txt").touch()
    assert last_checkpoint(arguments(copy)) == str(copy / "checkpoint-8")
    assert last_checkpoint(arguments(copy, save_only_model=True)) == str(copy / "checkpoint-8")


def test_keep_training_strips_and_no_stripped_checkpoint_is_resumed(plain, tmp_path):
    out = tmp_path / "out"
    trainer(out, RetentionCallback(keep_training=2)).train()
    whole = sorted(file.parent.name for file in out.glob("*/optimizer.pt"))
    assert (steps(out), whole) == ([2, 4, 6, 8, 10], ["checkpoint-10", "checkpoint-8"])
    libckpt.Run(out).export(tmp_path / "release", step=2)
    assert_same_weights(tmp_path / "release", plain / "checkpoint-2")
    for name in whole:
        cut(out / name / "optimizer.pt")
    with pytest.raises(libckpt.Error, match="no checkpoint in .* is whole"):
        last_checkpoint(arguments(out))


@pytest.mark.parametrize(
    "former", [{"keep_every": 4}, {"keep_best": 1, "metric": "eval_error", "mode": "min"}]
)
def test_a_relaunch_keeps_what_only_the_former_rules_held(tmp_path, caplog, former):
    trainer(tmp_path, RetentionCallback(keep_last=1, **former), max_steps=6).train()
    resumed = trainer(tmp_path, RetentionCallback(keep_last=1))
    resumed.train(last_checkpoint(resumed.args))
    assert steps(tmp_path) == [4, 10]
    assert caplog.text.count("only the former ones keep") == 1
    libckpt.Run(tmp_path).prune()
    assert steps(tmp_path) == [10]


def test_a_resume_needs_the_files_of_every_rank(copy, monkeypatch):
    for step, rank in [(8, 0), (8, 1), (10, 0)]:
        folder = copy / f"checkpoint-{step}"
        shutil.copy(folder / "rng_state.pth", folder / f"rng_state_{rank}.pth")
    args = arguments(copy)
    monkeypatch.setattr(TrainingArguments, "world_size", 2)
    assert last_checkpoint(args) == str(copy / "checkpoint-8")


def test_only_a_run_that_never_ended_a_save_starts_afresh(copy, tmp_path):
    assert last_checkpoint(arguments(tmp_path / "absent")) is None
    (tmp_path / "checkpoint-2").mkdir()
    assert last_checkpoint(arguments(tmp_path)) is None
    for file in copy.glob("*/model.safetensors"):
        cut(file)
    with pytest.raises(libckpt.Error, match="no checkpoint in .* is whole"):
        last_checkpoint(arguments(copy))


if __name__ == "__main__":
    trainer(sys.argv[1], RetentionCallback(keep_last=1), DieInSave()).train()

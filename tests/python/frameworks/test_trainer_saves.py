"""What libckpt's Trainer writes, keeps and refuses."""

import json
import os
import pickle
import signal
import subprocess
from concurrent.futures import Future
from pathlib import Path

import huggingface_hub
import libckpt
import pytest
import torch
import transformers
from libckpt.torch import load_file
from libckpt.transformers import CheckpointMixin, RetentionCallback, Trainer, last_checkpoint
from trainer_support import (
    BY_ERROR,
    ERRORS,
    LOAD_BEST,
    At,
    arguments,
    aside,
    assert_same,
    flip,
    gpt2,
    lora,
    model_in,
    rows,
    state_of,
    steps,
    trained,
    trainer,
    warnings,
)

pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.fixture(scope="module")
def stock(tmp_path_factory):
    folder = tmp_path_factory.mktemp("stock")
    trained(folder, BY_ERROR, kind=transformers.Trainer)
    return folder


def ckpt(*words):
    done = subprocess.run([os.environ["CKPT"], *words], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_a_checkpoint_is_libckpts_with_the_files_and_values_of_stock(stock, tmp_path, caplog):
    made = trained(tmp_path, BY_ERROR)
    for checkpoint in libckpt.Run(tmp_path).checkpoints():
        theirs = stock / checkpoint.path.name
        assert checkpoint.layout == "libckpt"
        assert libckpt.verify(checkpoint)
        assert set(os.listdir(checkpoint)) == {"ckpt.json", *os.listdir(theirs)}
        assert set(checkpoint.metrics) == {"eval_loss", "eval_error"}
        assert checkpoint.metrics["eval_error"] == ERRORS[checkpoint.step]
        assert_same(model_in(checkpoint), model_in(theirs))
        state, best = state_of(checkpoint.path), state_of(theirs)["best_global_step"]
        assert state["best_global_step"] == best
        assert state["best_model_checkpoint"] == str(tmp_path / f"checkpoint-{best}")
    assert steps(tmp_path) == [2, 4, 6, 8]
    assert not warnings(caplog)
    assert last_checkpoint(made.args) == str(tmp_path / "checkpoint-8")


def test_the_command_lists_verifies_and_exports_them(stock, tmp_path):
    trained(tmp_path / "out", BY_ERROR)
    assert "eval_error" in ckpt("ls", tmp_path / "out")
    ckpt("verify", tmp_path / "out")
    ckpt("export", tmp_path / "out", tmp_path / "best")
    assert_same(model_in(tmp_path / "best"), model_in(stock / "checkpoint-4"))
    assert not list((tmp_path / "best").glob("*.p*")) + list((tmp_path / "best").glob("train*"))


def test_the_options_of_a_run_keep_strip_and_export(stock, tmp_path, caplog):
    rules = {"keep_best": 2, "keep_training": 1, "max_bytes": "1GB"}
    trained(tmp_path / "out", BY_ERROR, export_best=tmp_path / "best", **rules)
    assert steps(tmp_path / "out") == [4, 8]
    assert set(os.listdir(tmp_path / "out/checkpoint-4")) == {
        *("ckpt.json", "config.json", "generation_config.json", "model.safetensors")
    }
    assert_same(model_in(tmp_path / "best"), model_in(stock / "checkpoint-4"))
    assert not warnings(caplog)


@pytest.mark.parametrize(
    ("settings", "rules", "kept"),
    [
        ({"save_total_limit": 2}, {}, [6, 8]),
        ({"save_total_limit": 0}, {}, [2, 4, 6, 8]),
        ({"save_total_limit": 2} | BY_ERROR, {}, [4, 6, 8]),
        ({"save_total_limit": 1, "metric_for_best_model": "error"}, {}, [2, 8]),
        ({"save_total_limit": 1, "eval_steps": 3, "metric_for_best_model": "error"}, {}, [6, 8]),
        (BY_ERROR, {"keep_every": 6, "metric": "eval_loss", "mode": "min"}, [4, 6, 8]),
        (BY_ERROR, {"max_bytes": 1}, [4, 8]),
        ({"metric_for_best_model": "error"}, {"max_bytes": 1}, [2, 8]),
        ({"metric_for_best_model": "error"}, {"max_bytes": "1GB"}, [2, 4, 6, 8]),
        ({"save_strategy": "best"} | BY_ERROR, {}, [2, 4]),
        ({"save_strategy": "no"}, {"save_every_steps": 3}, [3, 6]),
    ],
)
def test_the_rules_hold_and_trainers_best_stays(tmp_path, settings, rules, kept):
    trained(tmp_path, settings, **rules)
    assert steps(tmp_path) == kept


def test_the_limit_holds_while_no_checkpoint_has_a_score(tmp_path, caplog):
    seen, settings = [], {"save_total_limit": 1, "eval_steps": 7} | BY_ERROR
    trained(
        tmp_path, settings, callbacks=[At("on_save", 6, lambda _: seen.extend(steps(tmp_path)))]
    )
    assert seen == [6]
    assert not warnings(caplog)


def test_a_limit_of_one_leaves_the_best_to_load_and_the_newest_to_resume(stock, tmp_path):
    made = trained(tmp_path, LOAD_BEST | {"save_total_limit": 1})
    assert steps(tmp_path) == [4, 8]
    assert_same(made.model, model_in(stock / "checkpoint-4"))
    saved = torch.load(tmp_path / "checkpoint-8/training_args.bin", weights_only=False)
    assert saved.save_total_limit == made.args.save_total_limit == 1


def test_the_best_that_was_saved_is_loaded_when_a_better_step_was_not(stock, tmp_path):
    made = trained(tmp_path, LOAD_BEST | {"eval_steps": 1, "save_total_limit": 1})
    assert made.state.best_model_checkpoint == str(tmp_path / "checkpoint-4")
    assert made.state.best_metric == ERRORS[4]
    assert_same(made.model, model_in(tmp_path / "checkpoint-4"))


def test_a_damaged_best_gives_way_to_the_next(stock, tmp_path, caplog):
    harm = At("on_save", 8, lambda _: flip(tmp_path / "checkpoint-4/model.safetensors"))
    made = trained(tmp_path, LOAD_BEST, callbacks=[harm])
    assert_same(made.model, model_in(stock / "checkpoint-8"))
    assert (made.state.best_global_step, made.state.best_metric) == (8, ERRORS[8])
    assert "checkpoint-4/model.safetensors" in warnings(caplog)[0]


def test_with_no_sound_best_nothing_is_loaded(tmp_path):
    harm = At("on_save", 2, lambda _: flip(tmp_path / "checkpoint-2/model.safetensors"))
    with pytest.raises(libckpt.Error, match="best model cannot be loaded.*checkpoint-2"):
        trained(tmp_path, LOAD_BEST | {"max_steps": 2}, callbacks=[harm])


@pytest.mark.parametrize("names", [["policy"], ["default", "policy"]])
def test_the_best_adapter_in_a_subfolder_is_loaded_and_exported(tmp_path, names):
    import peft

    out, best = tmp_path / "out", tmp_path / "best"
    made = trained(out, LOAD_BEST, model=lambda: lora(*names), keep_last=1, export_best=best)
    assert steps(out) == [4, 8]
    expected = load_file(out / "checkpoint-4/policy/adapter_model.safetensors")
    assert_same(peft.get_peft_model_state_dict(made.model, adapter_name="policy"), expected)
    exported = peft.PeftModel.from_pretrained(gpt2(), best / "policy")
    assert_same(peft.get_peft_model_state_dict(exported), expected)


def test_a_second_save_of_a_step_replaces_the_first(tmp_path, caplog):
    def evaluate_and_save(control):
        control.should_evaluate = control.should_save = True

    again = At("on_epoch_end", 6, evaluate_and_save)
    trained(tmp_path, {"eval_steps": 4}, callbacks=[again])
    assert libckpt.Checkpoint(tmp_path / "checkpoint-6").metrics["eval_error"] == ERRORS[6]
    assert not warnings(caplog)


def test_a_save_by_hand_adds_a_checkpoint_and_replaces_none(tmp_path):
    made = trained(tmp_path, {"save_strategy": "no", "max_steps": 2})
    made._save_checkpoint(made.model, trial=None)
    assert libckpt.verify(tmp_path / "checkpoint-2")
    with pytest.raises(FileExistsError):
        made._save_checkpoint(made.model, trial=None)


def test_on_save_finds_the_checkpoint_whole_and_may_add_to_it(tmp_path):
    def add(_):
        (tmp_path / "checkpoint-2/notes.txt").write_text(str(libckpt.verify(tmp_path)))

    trained(tmp_path, {"max_steps": 4}, callbacks=[At("on_save", 2, add)], keep_last=1)
    assert [each.read_text() for each in tmp_path.rglob("notes.txt")] == ["True"]


def test_a_callback_that_spoils_a_checkpoint_fails_at_that_save(tmp_path):
    spoil = At("on_save", 2, lambda _: gpt2().save_pretrained(tmp_path / "checkpoint-2"))
    with pytest.raises(ValueError, match="model.safetensors.*a callback or subclass has changed"):
        trained(tmp_path, callbacks=[spoil])


def test_a_failed_save_leaves_no_checkpoint(tmp_path):
    class Failing(Trainer):
        def _save_rng_state(self, folder):
            if self.state.global_step == 4:
                raise OSError("the disk is full")
            super()._save_rng_state(folder)

    with pytest.raises(OSError, match="disk is full"):
        trained(tmp_path, kind=Failing, keep_last=1)
    assert [each.parent.name for each in tmp_path.rglob("optimizer.pt")] == ["checkpoint-2"]


@pytest.mark.parametrize("event", ["on_step_begin", "on_pre_optimizer_step"])
def test_sigterm_saves_after_a_whole_step_and_the_resume_is_exact(stock, tmp_path, event):
    def ask(_):
        manager.is_checkpoint_requested = True  # As its timer does, seconds after the signal.

    before = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        made = trainer(tmp_path, {"enable_jit_checkpoint": True}, callbacks=[At(event, 4, ask)])
        [manager] = (
            each.jit_manager
            for each in made.callback_handler.callbacks
            if hasattr(each, "jit_manager")
        )
        made.train()
        assert signal.getsignal(signal.SIGTERM) is signal.default_int_handler
    finally:
        signal.signal(signal.SIGTERM, before)
    assert steps(tmp_path) == [2, 4, 5]
    assert libckpt.verify(tmp_path)
    assert not aside(tmp_path, "*")
    assert_same(trained(tmp_path, resume=True).model, model_in(stock / "checkpoint-8"))


def test_each_trial_is_a_run_with_its_own_export(tmp_path):
    made = trainer(tmp_path / "out", BY_ERROR, keep_last=1, export_best=tmp_path / "best")
    made.hyperparameter_search(
        lambda trial: {"learning_rate": trial.suggest_categorical("rate", [0.01])},
        n_trials=2,
        backend="optuna",
        hp_name=lambda trial: f"{trial.params['rate']}-{trial.number}",
    )
    for trial in ("0.01-0", "0.01-1"):
        assert steps(tmp_path / "out" / trial) == [4, 8]
        assert libckpt.verify(tmp_path / "out" / trial)
        best = model_in(tmp_path / "best" / trial)
        assert_same(best, model_in(tmp_path / "out" / trial / "checkpoint-4"))


def test_a_push_uploads_the_committed_checkpoint_and_nothing_private(tmp_path, monkeypatch):
    uploads = []

    def upload_folder(api, *, folder_path, **options):
        uploads.append((Path(folder_path), libckpt.verify(folder_path)))
        done = Future()
        done.set_result(None)
        return done

    monkeypatch.setattr(huggingface_hub.HfApi, "upload_folder", upload_folder)
    monkeypatch.setattr(
        Trainer, "init_hf_repo", lambda self: setattr(self, "push_in_progress", None)
    )
    (tmp_path / ".gitignore").write_text("logs")
    settings = {"push_to_hub": True, "hub_strategy": "checkpoint", "max_steps": 4}
    trained(tmp_path, settings)
    folders = [tmp_path, tmp_path / "checkpoint-2", tmp_path, tmp_path / "checkpoint-4"]
    assert uploads == [(each, True) for each in folders]
    assert (tmp_path / ".gitignore").read_text().splitlines() == ["logs", ".ckpt/"]


def test_an_output_dir_may_hold_a_model_already(tmp_path):
    gpt2().save_pretrained(tmp_path)
    trained(tmp_path, {"max_steps": 2}, resume=True).save_model()
    assert libckpt.verify(tmp_path / "checkpoint-2")


@pytest.mark.parametrize(
    ("settings", "keywords", "message"),
    [
        ({}, {"compress": True}, "does not take compress"),
        ({}, {"max_shard_size": "1GB"}, "does not take max_shard_size"),
        ({}, {"keep_lats": 1}, "keep_lats"),
        ({}, {"keep_last": 0}, "keep_last"),
        ({}, {"keep_best": 1}, "metric"),
        ({}, {"mode": "min"}, "metric_for_best_model"),
        ({}, {"export_best": "best"}, "metric"),
        ({}, {"callbacks": [RetentionCallback()]}, "RetentionCallback"),
        ({"save_total_limit": 2}, {"keep_last": 3}, "give only one"),
        ({"metric_for_best_model": "wer"}, {"keep_best": 1}, 'guessed.*mode="max"'),
        ({"metric_for_best_model": "wer"}, {"mode": "min"}, "greater_is_better=False"),
        ({"save_on_each_node": True}, {}, "save_on_each_node"),
    ],
)
def test_what_cannot_work_fails_at_construction(tmp_path, settings, keywords, message):
    with pytest.raises((TypeError, ValueError), match=message):
        trainer(tmp_path, settings, **keywords)
    assert not os.listdir(tmp_path)


@pytest.mark.parametrize("name", ["FSDP", "DeepSpeed"])
def test_sharded_training_is_refused(tmp_path, name):
    class Sharded(transformers.Trainer):
        def __init__(self, **keywords):
            super().__init__(**keywords)
            flag = f"is_{name.lower()}_enabled"
            assert getattr(self, flag) is False
            setattr(self, flag, True)  # Neither starts without GPUs.

    with pytest.raises(ValueError, match=f"{name}.*RetentionCallback"):
        trainer(tmp_path, kind=type("Ours", (CheckpointMixin, Sharded), {}))


@pytest.mark.parametrize(
    ("name", "method"),
    [
        ("_get_output_dir", None),
        ("_get_output_dir", lambda self, step: None),
        ("_save_checkpoint", lambda self, model, trial: self.save_model()),
    ],
)
def test_a_version_that_does_not_fit_fails_at_construction(tmp_path, monkeypatch, name, method):
    monkeypatch.setattr(transformers.Trainer, name, method)
    with pytest.raises(ValueError, match=f"does not fit transformers.*{name}"):
        trainer(tmp_path)


def test_the_mixin_must_come_before_a_trainer():
    with pytest.raises(TypeError, match="list it before"):
        type("Backwards", (transformers.Seq2SeqTrainer, CheckpointMixin), {})
    with pytest.raises(TypeError, match="is no Trainer"):
        CheckpointMixin()


@pytest.mark.parametrize("where", ["all", "part", "beside"])
def test_a_subclass_that_writes_elsewhere_is_caught(tmp_path, where):
    class Wayward(transformers.Trainer):
        def _save_checkpoint(self, model, trial):
            if where != "all":
                super()._save_checkpoint(model, trial)
            beside = Path(self._get_output_dir(trial), "latest")
            self.save_model(beside if where == "beside" else tmp_path / "checkpoint-2")

    with pytest.raises(ValueError, match="checkpoint-2 is not saved"):
        trained(tmp_path, kind=type("Ours", (CheckpointMixin, Wayward), {}))
    assert not list(tmp_path.rglob("ckpt.json"))


def test_a_subclass_keeps_its_own_keywords_and_its_files_are_checksummed(tmp_path):
    class Theirs(transformers.Seq2SeqTrainer):
        def __init__(self, *positional, mode, **keywords):
            super().__init__(*positional, **keywords)
            self.mode = mode

        def _save_checkpoint(self, model, trial):
            super()._save_checkpoint(model, trial)
            folder = Path(self._get_output_dir(trial), f"checkpoint-{self.state.global_step}")
            (folder / "mode.json").write_text(json.dumps(self.mode))

    args = arguments(tmp_path, transformers.Seq2SeqTrainingArguments, eval_strategy="no")
    ours = type("Ours", (CheckpointMixin, Theirs), {})
    ours(gpt2(), args, train_dataset=rows(), mode="chat", keep_last=1).train()
    [checkpoint] = libckpt.Run(tmp_path).checkpoints()
    assert checkpoint.file("mode.json").read_text() == '"chat"'


def test_the_classes_pickle_by_their_public_names():
    for each in (Trainer, CheckpointMixin, RetentionCallback):
        assert b"libckpt.transformers" in pickle.dumps(each)
        assert pickle.loads(pickle.dumps(each)) is each


@pytest.mark.parametrize("keyword", ["remote", "export_best"])
def test_a_training_that_will_never_save_says_so(tmp_path, caplog, keyword):
    place = {"remote": f"file://{tmp_path}/store", "export_best": tmp_path / "best"}[keyword]
    trained(tmp_path / "out", BY_ERROR | {"save_strategy": "no"}, **{keyword: place})
    assert [each for each in warnings(caplog) if each.startswith('save_strategy is "no"')]


@pytest.mark.parametrize("metric, exported", [("eval_error", True), ("eval_eror", False)])
def test_a_training_that_has_exported_nothing_says_so(tmp_path, caplog, metric, exported):
    best = tmp_path / "best"
    trained(tmp_path / "out", BY_ERROR, metric=metric, mode="min", export_best=best)
    assert best.exists() == exported
    assert any("nothing was exported" in each for each in warnings(caplog)) != exported

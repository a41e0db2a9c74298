"""Where libckpt's Trainer starts, and what becomes of the checkpoints that are there."""

import os
import shutil
from pathlib import Path

import libckpt
import pytest
import torch
import transformers
from libckpt.transformers import Trainer
from trainer_support import (
    BY_ERROR,
    LOAD_BEST,
    SIZES,
    At,
    Steps,
    aside,
    assert_same,
    flip,
    model_in,
    state_of,
    steps,
    trained,
    trainer,
    warnings,
)

pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """The same uninterrupted training under each Trainer."""
    folder = tmp_path_factory.mktemp("runs")
    trained(folder / "ours", BY_ERROR)
    trained(folder / "stock", BY_ERROR, kind=transformers.Trainer)
    return folder


@pytest.fixture(scope="module")
def final(runs):
    return model_in(runs / "stock/checkpoint-8")


@pytest.fixture
def ours(runs, tmp_path):
    return Path(shutil.copytree(runs / "ours", tmp_path / "ours"))


@pytest.fixture
def stock(runs, tmp_path):
    return Path(shutil.copytree(runs / "stock", tmp_path / "stock"))


def resumed(folder, settings=None, resume=True, **keywords):
    """The Trainer, and the steps that it has made."""
    log = Steps()
    return trained(folder, settings, resume=resume, callbacks=[log], **keywords), log.made


def test_stock_trainer_resumes_from_our_checkpoints(ours, final):
    shutil.rmtree(ours / "checkpoint-8")
    made, new = resumed(ours, kind=transformers.Trainer)
    assert new == [7, 8]
    assert_same(made.model, final)


def test_a_flipped_bit_in_any_file_sends_the_resume_back(runs, tmp_path, final, caplog):
    names = os.listdir(runs / "ours/checkpoint-8")
    assert {"ckpt.json", "model.safetensors", "optimizer.pt", "rng_state.pth"} < set(names)
    for name in names:
        caplog.clear()
        folder = Path(shutil.copytree(runs / "ours", tmp_path / name.replace(".", "_")))
        flip(folder / "checkpoint-8" / name)
        made, new = resumed(folder)
        assert new == [7, 8]
        assert_same(made.model, final)
        assert f"checkpoint-8/{name}" in warnings(caplog)[0]
        assert warnings(caplog)[0].endswith("resuming from step 6")
        assert aside(folder, "damaged") == [8]
        assert libckpt.verify(folder)


def test_true_starts_afresh_only_where_no_save_has_finished(tmp_path, final):
    assert resumed(tmp_path / "absent", {"max_steps": 2})[1] == [1, 2]
    (tmp_path / "killed/checkpoint-2").mkdir(parents=True)
    (tmp_path / "killed/checkpoint-2/training_args.bin").touch()
    assert_same(resumed(tmp_path / "killed")[0].model, final)
    assert aside(tmp_path / "killed", "damaged") == [2]


def test_a_run_with_only_damaged_checkpoints_is_an_error(ours):
    for file in ours.glob("*/optimizer.pt"):
        flip(file)
    with pytest.raises(libckpt.Error, match="no checkpoint in .* can be resumed.*optimizer.pt"):
        resumed(ours)
    assert steps(ours) == [2, 4, 6, 8]


def test_a_finished_run_that_was_moved_trains_no_more_and_loads_its_own_best(ours):
    made, new = resumed(
        ours, LOAD_BEST | {"max_steps": 6}, resume=ours / "checkpoint-6", rewind=True
    )
    assert made.state.best_model_checkpoint == str(ours / "checkpoint-4")
    assert_same(made.model, model_in(ours / "checkpoint-4"))
    assert new == []


@pytest.mark.parametrize("name", [None, "checkpoint-8"])
def test_a_run_that_finished_within_an_epoch_makes_no_further_step(ours, final, name):
    made, new = resumed(ours, resume=ours / name if name else True)
    assert (new, steps(ours)) == ([], [2, 4, 6, 8])
    assert_same(made.model, final)


def test_early_stopping_keeps_its_count_and_stays_stopped(tmp_path):
    def launch(patience=2):
        log, stopper = Steps(), transformers.EarlyStoppingCallback(patience)
        trained(tmp_path, LOAD_BEST | every_step, resume=True, callbacks=[log, stopper])
        return log.made

    every_step = {"eval_steps": 1, "save_steps": 1}
    assert launch() == [1, 2, 3, 4, 5]
    assert launch() == []
    shutil.rmtree(tmp_path / "checkpoint-5")
    assert launch() == [5]
    assert launch(patience=3) == [6]


def test_stripped_checkpoints_are_passed_over_and_saved_again(ours, final, caplog):
    run = libckpt.Run(ours)
    run.pin(4)
    run.prune(keep_training=1)
    flip(ours / "checkpoint-8/scheduler.pt")
    made, new = resumed(ours)
    assert new == [5, 6, 7, 8]
    assert_same(made.model, final)
    assert "checkpoint-6 holds only weights" in warnings(caplog)[1]
    assert (aside(ours, "damaged"), aside(ours, "rewound")) == ([8], [6])
    with pytest.raises(libckpt.Error, match="checkpoint-2 has no trainer_state.json"):
        resumed(ours, resume=ours / "checkpoint-2")


def test_save_only_model_resumes_with_a_warning_and_only_if_asked_for(tmp_path, caplog):
    trained(tmp_path, {"save_only_model": True, "max_steps": 4})
    with pytest.raises(libckpt.Error, match="has no optimizer.pt"):
        resumed(tmp_path)
    assert resumed(tmp_path, {"save_only_model": True})[1] == [5, 6, 7, 8]
    assert "no optimizer.pt, scheduler.pt, rng_state.pth, so the resume is not exact" in caplog.text


def test_a_named_checkpoint_is_verified_and_has_no_fallback(ours):
    flip(ours / "checkpoint-8/optimizer.pt")
    with pytest.raises(libckpt.Error, match="checkpoint-8/optimizer.pt"):
        resumed(ours, resume=str(ours / "checkpoint-8"))
    with pytest.raises(FileNotFoundError, match="checkpoint-9"):
        resumed(ours, resume=str(ours / "checkpoint-9"))


@pytest.mark.parametrize("writer", ["ours", "stock"])
def test_a_checkpoint_under_any_name_resumes_into_another_folder(runs, tmp_path, final, writer):
    source = shutil.copytree(runs / writer / "checkpoint-6", tmp_path / "last-checkpoint")
    made, new = resumed(tmp_path / "out", LOAD_BEST, resume=source)
    assert new == [7, 8]
    assert_same(model_in(tmp_path / "out/checkpoint-8"), final)
    assert_same(made.model, model_in(runs / writer / "checkpoint-4"))


@pytest.mark.parametrize("writer", ["ours", "stock"])
def test_starting_below_a_checkpoint_fails_at_once_unless_it_rewinds(writer, request, final):
    folder, log = request.getfixturevalue(writer), Steps()
    for start in (None, False, folder / "checkpoint-4"):
        with pytest.raises(FileExistsError, match="checkpoint-8 exists.*rewind=True"):
            trained(folder, resume=start, callbacks=[log], keep_last=1)
    assert (log.made, steps(folder)) == ([], [2, 4, 6, 8])
    made, _ = resumed(folder, resume=folder / "checkpoint-4", rewind=True)
    assert_same(made.model, final)
    assert (steps(folder), aside(folder, "rewound")) == ([2, 4, 6, 8], [6, 8])


def test_a_rewind_takes_the_export_back_too(tmp_path):
    out, best = tmp_path / "out", tmp_path / "best"
    trained(out, BY_ERROR, export_best=best)
    trained(out, BY_ERROR | {"max_steps": 2}, export_best=best, rewind=True)
    assert_same(model_in(best), model_in(out / "checkpoint-2"))


def test_a_symlink_in_place_of_a_checkpoint_is_not_passed_over(ours, tmp_path):
    (ours / "checkpoint-8").symlink_to((ours / "checkpoint-8").rename(tmp_path / "moved"))
    with pytest.raises(libckpt.Error, match="checkpoint-8 is a symlink"):
        resumed(ours)


def test_a_smaller_batch_size_begins_again_below_its_own_saves(tmp_path):
    class Tight(Trainer):
        def training_step(self, *arguments):
            if self.state.global_step == 3 and self._train_batch_size == 2:
                raise RuntimeError("CUDA out of memory.")
            return super().training_step(*arguments)

    trained(tmp_path, {"auto_find_batch_size": True, "max_steps": 4}, kind=Tight)
    assert state_of(tmp_path / "checkpoint-2")["train_batch_size"] == 1
    assert aside(tmp_path, "rewound") == [2]


def test_a_stock_run_is_taken_over_past_its_half_written_save(stock, final):
    (stock / "checkpoint-8/trainer_state.json").unlink()
    made, new = resumed(stock)
    assert new == [7, 8]
    assert_same(made.model, final)
    layouts = [each.layout for each in libckpt.Run(stock).checkpoints()]
    assert layouts == ["trainer", "trainer", "trainer", "libckpt"]
    assert aside(stock, "damaged") == [8]


def test_the_limit_counts_the_stock_checkpoints_and_keeps_their_best(stock):
    shutil.rmtree(stock / "checkpoint-8")
    made, _ = resumed(stock, LOAD_BEST | {"save_total_limit": 1})
    assert steps(stock) == [4, 8]
    assert_same(made.model, model_in(stock / "checkpoint-4"))


def test_the_stock_checkpoints_take_their_places_among_the_best(stock):
    for step in (2, 6, 8):
        shutil.rmtree(stock / f"checkpoint-{step}")
    log = At("on_step_end", 7, lambda control: vars(control).update(should_evaluate=True))
    trained(stock, BY_ERROR | {"save_total_limit": 1, "max_steps": 7}, resume=True, callbacks=[log])
    assert steps(stock) == [4, 7]


def test_a_sharded_model_loads_and_resumes_under_both_trainers(tmp_path, final, monkeypatch):
    save = transformers.GPT2LMHeadModel.save_pretrained

    def in_shards(self, *arguments, **keywords):
        save(self, *arguments, **keywords | {"max_shard_size": "5KB"})

    monkeypatch.setattr(transformers.GPT2LMHeadModel, "save_pretrained", in_shards)
    trained(tmp_path)
    assert len(list(tmp_path.glob("checkpoint-8/model-*.safetensors"))) > 1
    assert_same(model_in(tmp_path / "checkpoint-8"), final)
    flip(max(tmp_path.glob("checkpoint-8/model-*.safetensors")))
    assert_same(resumed(tmp_path)[0].model, final)
    made, _ = resumed(tmp_path, resume=str(tmp_path / "checkpoint-6"), kind=transformers.Trainer)
    assert_same(made.model, final)


def test_a_plain_module_resumes_exactly(tmp_path):
    class Plain(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.layer = torch.nn.Linear(8, 8)

        def forward(self, input_ids, labels):
            outputs = torch.nn.functional.dropout(self.layer(input_ids.float()), 0.5, self.training)
            return {"loss": (outputs - labels).square().mean(), "outputs": outputs}

    whole = trained(tmp_path, model=Plain)
    flip(tmp_path / "checkpoint-8/model.safetensors")
    assert_same(resumed(tmp_path, model=Plain)[0].model, whole.model)


def neox():
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 2}
    config = transformers.GPTNeoXConfig(num_hidden_layers=1, **sizes, **SIZES)
    return transformers.AutoModelForCausalLM.from_config(config, attn_implementation="eager")


def mixtral():
    sizes = {"hidden_size": 16, "intermediate_size": 8, "num_attention_heads": 2}
    config = transformers.MixtralConfig(
        num_hidden_layers=1, num_key_value_heads=2, num_local_experts=2, **sizes, **SIZES
    )
    return transformers.AutoModelForCausalLM.from_config(config, attn_implementation="eager")


@pytest.mark.parametrize("model", [neox, mixtral])
def test_a_model_whose_saved_names_differ_is_loaded_whole(tmp_path, model):
    trained(tmp_path, BY_ERROR, model=model)
    made = trainer(tmp_path, LOAD_BEST, model=model)
    saved = {
        step: type(made.model).from_pretrained(tmp_path / f"checkpoint-{step}") for step in (4, 8)
    }
    assert_same(resumed(tmp_path, model=model)[0].model, saved[8])
    made.train(resume_from_checkpoint=True)
    assert_same(made.model, saved[4])

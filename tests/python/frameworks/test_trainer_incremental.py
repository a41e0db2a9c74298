"""libckpt's Trainer with incremental=True, on models with frozen layers."""

import os

import libckpt
import pytest
import safetensors.torch
import torch
from incremental_support import shard_mates, shared
from libckpt import Run
from libckpt.transformers import RetentionCallback
from pretrained_support import tiny
from ranks import launch
from trainer_support import (
    LOAD_BEST,
    At,
    assert_same,
    gpt2,
    lora,
    model_in,
    mostly_frozen,
    trained,
    trainer,
)

pytestmark = pytest.mark.filterwarnings("ignore")

TRAINED = {"transformer.ln_f.weight", "transformer.ln_f.bias"}


def test_frozen_layers_are_stored_once_and_training_resumes_exactly(memory):
    plain = trained(memory / "plain", model=mostly_frozen)
    stop = At("on_save", 4, lambda control: setattr(control, "should_training_stop", True))
    trained(memory / "run", model=mostly_frozen, incremental=True, callbacks=[stop])
    resumed = trained(memory / "run", model=mostly_frozen, incremental=True, resume=True)
    assert_same(resumed.model, plain.model)
    first, *_, last = Run(memory / "run").checkpoints()
    stock = safetensors.torch.load_file(memory / "plain/checkpoint-8/model.safetensors")
    assert shared(last, first) == stock.keys() - TRAINED
    assert last.load("model").keys() == stock.keys()
    assert_same(model_in(last.path), plain.model)


def test_the_best_is_loaded_and_exported_after_its_source_is_pruned(memory):
    options = {"keep_last": 1, "export_best": memory / "best", "incremental": True}
    made = trained(memory / "run", LOAD_BEST, model=mostly_frozen, **options)
    assert [each.step for each in Run(memory / "run").checkpoints()] == [4, 8]
    assert_same(made.model, model_in(memory / "run/checkpoint-4"))
    assert_same(made.model, model_in(memory / "best"))


def test_a_frozen_layer_that_changes_by_one_bit_is_saved(memory):
    def flip(_control):
        made.model.transformer.wpe.weight.data.view(torch.int32)[-1, -1] ^= 1

    made = trainer(
        memory, model=mostly_frozen, incremental=True, callbacks=[At("on_step_end", 7, flip)]
    )
    made.train()
    before, after = (model_in(memory / f"checkpoint-{step}") for step in (6, 8))
    assert_same(after, made.model)
    assert not before.transformer.wpe.weight.equal(after.transformer.wpe.weight)


def test_the_marks_follow_what_save_pretrained_renames(memory):
    def experts():
        model = tiny("MixtralForCausalLM").requires_grad_(False)
        model.lm_head.requires_grad_(True)
        return model

    trained(memory, {"max_steps": 2, "eval_strategy": "no"}, model=experts, incremental=True)
    saved = Run(memory).latest()
    assert saved.load("model").keys() != experts().state_dict().keys()
    assert shard_mates(saved, "lm_head.weight") == {"lm_head.weight"}


@pytest.mark.parametrize(("model", "name"), [(gpt2, "model"), (lora, "adapter_model")])
def test_a_file_with_nothing_frozen_stays_as_it_was_written(memory, model, name):
    trained(memory, {"max_steps": 2}, model=model, incremental=True)
    assert (memory / f"checkpoint-2/{name}.safetensors").exists()


def train_on_ranks(folder):
    rank = str(torch.distributed.get_rank())
    os.environ.update(RANK=rank, LOCAL_RANK=rank, WORLD_SIZE="2", LOCAL_WORLD_SIZE="2")
    os.environ.update(MASTER_ADDR="127.0.0.1")
    settings = {"max_steps": 4, "use_cpu": True, "ddp_backend": "gloo"}
    return trained(folder, settings, model=mostly_frozen, incremental=True).model.state_dict()


def test_two_ranks_share_their_frozen_layers(memory):
    ours, _ = launch(2, train_on_ranks, memory)
    first, second = Run(memory).checkpoints()
    assert second.ranks == 2
    assert shared(second, first) == second.load("model").keys() - TRAINED
    assert_same(model_in(second.path), ours)


def test_the_callback_refuses_what_it_cannot_do():
    with pytest.raises(libckpt.Error, match="does not take incremental"):
        RetentionCallback(incremental=True)

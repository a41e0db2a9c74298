"""What PEFT, sentence-transformers, diffusers and torch's DCP write, as whole checkpoints."""

import os
import shutil

import libckpt
import peft
import pytest
import torch
import torch.distributed.checkpoint as dcp
from diffusers import UNet2DModel
from libckpt.torch import load_file
from libckpt.transformers import RetentionCallback, last_checkpoint
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer.modules import Dense, Router
from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainingArguments

pytestmark = pytest.mark.filterwarnings("ignore")


def new_model():
    torch.manual_seed(0)
    sizes = {"vocab_size": 32, "n_positions": 8, "n_embd": 16, "n_layer": 1, "n_head": 2}
    return GPT2LMHeadModel(GPT2Config(**sizes, bos_token_id=0, eos_token_id=0))


def arguments(folder, steps=3):
    quiet = {"use_cpu": True, "disable_tqdm": True, "report_to": []}
    return TrainingArguments(str(folder), max_steps=steps, save_steps=1, **quiet)


def steps(folder):
    return [each.step for each in libckpt.Run(folder).checkpoints()]


def cut(file):
    os.truncate(file, file.stat().st_size - 5)


def finish(folder):
    """Adds what Trainer writes after the model and the optimizer."""
    torch.save({}, folder / "scheduler.pt")
    torch.save({}, folder / "rng_state.pth")
    (folder / "trainer_state.json").write_text("{}")


def test_an_adapter_of_any_name_is_pruned_resumed_and_exported(tmp_path):
    def train(last):
        lora = peft.LoraConfig(r=2, target_modules=["c_attn"], task_type="CAUSAL_LM")
        model = peft.get_peft_model(new_model(), lora, adapter_name="policy")
        rows = [{"input_ids": row, "labels": row} for row in torch.arange(32).reshape(4, 8)]
        args, keep = arguments(out, last), RetentionCallback(keep_last=2, keep_training=1)
        Trainer(model, args, train_dataset=rows, callbacks=[keep]).train(last_checkpoint(args))

    out = tmp_path / "out"
    train(3)
    assert steps(out) == [2, 3] and last_checkpoint(arguments(out)) == str(out / "checkpoint-3")
    train(4)
    assert steps(out) == [3, 4] and not list(out.glob(".ckpt/damaged-*"))
    assert not (out / "checkpoint-3/optimizer.pt").exists()
    release = libckpt.Run(out).export(tmp_path / "release", step=3)
    torch.testing.assert_close(
        load_file(release / "policy"), load_file(out / "checkpoint-3/policy"), rtol=0, atol=0
    )
    peft.PeftModel.from_pretrained(new_model(), release / "policy")


def test_modules_in_subfolders_are_a_whole_checkpoint_unless_one_is_cut(tmp_path):
    router = Router.for_query_document([Dense(4, 2)], [Dense(4, 2)])
    model = SentenceTransformer(modules=[router, Dense(2, 2)], device="cpu")
    for step in (1, 2):
        model.save(str(tmp_path / f"checkpoint-{step}"), create_model_card=False)
        torch.save({}, tmp_path / f"checkpoint-{step}/optimizer.pt")
        finish(tmp_path / f"checkpoint-{step}")
    assert last_checkpoint(arguments(tmp_path)) == str(tmp_path / "checkpoint-2")
    cut(next(tmp_path.glob("checkpoint-2/**/query*/model.safetensors")))
    assert last_checkpoint(arguments(tmp_path)) == str(tmp_path / "checkpoint-1")


@pytest.mark.parametrize(
    "name",
    ["pytorch_model_fsdp_0/__0_0.distcp", "optimizer_0/__0_0.distcp", "optimizer_0/.metadata"],
)
def test_fsdps_shards_are_a_whole_checkpoint_unless_one_is_cut(tmp_path, name):
    first = tmp_path / "checkpoint-1"
    dcp.save({"model": new_model().state_dict()}, checkpoint_id=first / "pytorch_model_fsdp_0")
    dcp.save({"optimizer": {"m": torch.ones(3), "lr": 0.1}}, checkpoint_id=first / "optimizer_0")
    finish(first)
    second = shutil.copytree(first, tmp_path / "checkpoint-2")
    assert last_checkpoint(arguments(tmp_path)) == str(second)
    cut(second / name)
    assert last_checkpoint(arguments(tmp_path)) == str(first)


def test_fsdps_one_file_and_a_scripts_own_pickle_restore(tmp_path):
    saved = torch.nn.Linear(2, 2)
    for step, name in enumerate(["pytorch_model_fsdp.bin", "model.pt"]):
        (folder := tmp_path / f"checkpoint-{step}").mkdir()
        torch.save(saved.state_dict(), folder / name)
        torch.save({}, folder / "optimizer.bin")
    finish(tmp_path / "checkpoint-0")
    found = libckpt.Run(tmp_path, prefix="checkpoint-").checkpoints()
    assert [each.layout for each in found] == ["trainer", "plain"]
    for checkpoint in found:
        libckpt.restore(model := torch.nn.Linear(2, 2), checkpoint)
        assert torch.equal(model.weight, saved.weight)


def test_the_shards_of_a_variant_open(tmp_path):
    blocks = {"down_block_types": ["DownBlock2D"], "up_block_types": ["UpBlock2D"]}
    unet = UNet2DModel(8, block_out_channels=[8], norm_num_groups=2, layers_per_block=1, **blocks)
    for name, model in {"gpt": new_model(), "unet": unet}.items():
        model.save_pretrained(tmp_path / name, variant="fp16", max_shard_size="8KB")
        assert list(tmp_path.glob(f"{name}/*.safetensors.index.fp16.json"))
        stored, live = load_file(tmp_path / name), model.state_dict()
        assert live.keys() - stored.keys() <= {"lm_head.weight"}
        assert all(torch.equal(tensor, live[key]) for key, tensor in stored.items())

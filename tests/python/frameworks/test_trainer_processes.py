"""libckpt's Trainer in processes of its own: killed, on two ranks, and with transformers 4."""

import os
import signal
import sys
from pathlib import Path

import libckpt
import pytest
import torch
import torch.distributed as dist
import transformers
from libckpt.transformers import CheckpointMixin
from pretrained_support import run_under_transformers_4
from ranks import KILLED, launch
from trainer_support import (
    BY_ERROR,
    At,
    Steps,
    arguments,
    aside,
    assert_same,
    flip,
    gpt2,
    lora,
    model_in,
    mostly_frozen,
    rows,
    steps,
    trained,
    trainer,
    warnings,
)

pytestmark = pytest.mark.filterwarnings("ignore")


def tokenizer():
    import tokenizers

    words = tokenizers.Tokenizer(tokenizers.models.WordLevel({str(i): i for i in range(32)}, "0"))
    words.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=words, eos_token="0", pad_token="0"
    )


def fine_tune(folder, library, **keywords):
    """LoRA with dropout, ranked by the evaluation's loss."""
    settings = {"metric_for_best_model": "loss"}
    if library == "transformers":
        return trainer(folder, settings, model=lora, **keywords)
    import datasets
    import trl

    class Ours(CheckpointMixin, trl.SFTTrainer):
        pass

    data = datasets.Dataset.from_list([{"input_ids": row["input_ids"].tolist()} for row in rows()])
    args = arguments(folder, trl.SFTConfig, bf16=False, max_length=8, **settings)
    return Ours(lora(), args, None, data, data, tokenizer(), **keywords)


def die_in_the_save_of_step_8(folder, library, options):
    made = fine_tune(folder, library, **options)
    save = made._save_rng_state

    def die(staging):
        if made.state.global_step == 8:
            assert Path(staging, "optimizer.pt").exists()
            os.kill(os.getpid(), signal.SIGKILL)
        save(staging)

    made._save_rng_state = die
    made.train(resume_from_checkpoint=True)


@pytest.mark.parametrize("library", ["transformers", "trl"])
def test_lora_is_killed_in_a_save_has_a_bit_flipped_and_resumes_exactly(tmp_path, library, caplog):
    import peft

    whole = fine_tune(tmp_path / "whole", library)
    whole.train()
    out, options = tmp_path / "out", {"keep_last": 2, "export_best": tmp_path / "best"}
    assert launch(1, die_in_the_save_of_step_8, out, library, options) == [KILLED]
    assert steps(out)[-2:] == [4, 6]
    assert list(out.glob(".ckpt/*/checkpoint-8/optimizer.pt"))
    flip(out / "checkpoint-6/adapter_model.safetensors")

    log = Steps()
    made = fine_tune(out, library, callbacks=[log], **options)
    made.train(resume_from_checkpoint=True)
    assert log.made == [5, 6, 7, 8]
    assert "checkpoint-6/adapter_model.safetensors" in warnings(caplog)[0]
    assert_same(made.model, whole.model)
    assert not list(out.glob(".ckpt/*/checkpoint-8"))
    assert libckpt.verify(out)

    exported = peft.PeftModel.from_pretrained(gpt2(), tmp_path / "best")
    assert_same(exported, peft.PeftModel.from_pretrained(gpt2(), whole.state.best_model_checkpoint))
    assert all(each.any() for name, each in exported.named_parameters() if "lora_B" in name)


def test_sentence_transformers_resumes_exactly_and_its_export_loads(tmp_path):
    import datasets
    import sentence_transformers as st
    from sentence_transformers.sentence_transformer.losses import MultipleNegativesRankingLoss

    class Ours(CheckpointMixin, st.SentenceTransformerTrainer):
        pass

    gpt2().save_pretrained(tmp_path / "base")
    tokenizer().save_pretrained(tmp_path / "base")
    pairs = datasets.Dataset.from_list([{"a": f"{i} 1 2", "b": f"3 {i}"} for i in range(12)])

    def train():
        model = st.SentenceTransformer(
            str(tmp_path / "base"), model_kwargs={"attn_implementation": "eager"}
        )
        settings = {"metric_for_best_model": "loss", "max_steps": 4, "label_names": None}
        args = arguments(tmp_path / "out", st.SentenceTransformerTrainingArguments, **settings)
        loss = MultipleNegativesRankingLoss(model)
        made = Ours(model, args, pairs, pairs, loss, export_best=tmp_path / "best")
        made.train(resume_from_checkpoint=True)
        return made

    whole = train()
    flip(tmp_path / "out/checkpoint-4/1_Pooling/config.json")
    assert_same(train().model, whole.model)
    assert aside(tmp_path / "out", "damaged") == [4]
    best = st.SentenceTransformer(whole.state.best_model_checkpoint)
    assert_same(st.SentenceTransformer(str(tmp_path / "best")), best)
    assert (tmp_path / "best/1_Pooling/config.json").exists()
    assert "ckpt.json" in whole._checkpoint_push_skip_names(str(tmp_path / "out/checkpoint-4"))


def on_a_rank(root):
    """The launch is slow, so one goes through every case."""
    rank = dist.get_rank()
    os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE="2", LOCAL_WORLD_SIZE="2")
    os.environ.update(MASTER_ADDR="127.0.0.1")
    settings, found = BY_ERROR | {"use_cpu": True, "ddp_backend": "gloo"}, {}

    whole = trained(root / "out", settings | {"save_total_limit": 2})
    assert isinstance(whole.model_wrapped, torch.nn.parallel.DistributedDataParallel)
    if rank == 0:
        flip(root / "out/checkpoint-8/rng_state_1.pth")
    dist.barrier()
    log = Steps()
    made = trained(root / "out", settings | {"save_total_limit": 2}, resume=True, callbacks=[log])
    assert_same(made.model, whole.model)
    found["resumed"] = log.made

    with pytest.raises(FileExistsError):
        trained(root / "out", settings)

    for culprit, method in [(0, "save_model"), (1, "save_model"), (1, "_save_rng_state")]:
        made = trainer(root / f"{method}-{culprit}", settings)
        if rank == culprit:
            made.add_callback(At("on_save", 2, lambda _, at=(made, method): setattr(*at, full)))
        with pytest.raises(Exception, match="the disk is full"):
            made.train()
        found[culprit, method] = steps(made.args.output_dir)

    def ask(_):
        [jit] = (each for each in callbacks if hasattr(each, "jit_manager"))
        jit.jit_manager.is_checkpoint_requested = rank == 1

    stopping = settings | {"enable_jit_checkpoint": True}
    made = trainer(root / "stopped", stopping, callbacks=[At("on_step_begin", 2, ask)])
    callbacks = list(made.callback_handler.callbacks)
    made.train()
    found["stopped"] = steps(root / "stopped")
    return found


def full(*arguments, **keywords):
    raise OSError("the disk is full")


def test_two_ranks_save_fall_back_fail_and_stop_together(tmp_path):
    failures = {(0, "save_model"): [2], (1, "save_model"): [2], (1, "_save_rng_state"): [2]}
    expected = {"resumed": [7, 8], "stopped": [2, 3], **failures}
    assert launch(2, on_a_rank, tmp_path) == [expected, expected]
    assert (steps(tmp_path / "out"), aside(tmp_path / "out", "damaged")) == ([4, 6, 8], [8])
    libckpt.Run(tmp_path / "out").prune(keep_training=1)
    assert not list(tmp_path.glob("out/checkpoint-6/rng_state*"))
    assert {"rng_state_0.pth", "rng_state_1.pth"} < set(
        libckpt.Run(tmp_path / "out").latest().files
    )


def with_transformers_4(root):
    assert transformers.__version__.startswith("4.57")
    stock = trained(root / "stock", BY_ERROR, kind=transformers.Trainer)
    trained(root / "out", BY_ERROR | {"save_total_limit": 2})
    assert steps(root / "out") == [4, 6, 8]
    flip(root / "out/checkpoint-8/optimizer.pt")
    settings = BY_ERROR | {"save_total_limit": 1, "load_best_model_at_end": True}
    made = trained(root / "out", settings, resume=True, export_best=root / "best")
    assert (steps(root / "out"), aside(root / "out", "damaged")) == ([4, 8], [8])
    assert_same(model_in(root / "out/checkpoint-8"), stock.model)
    assert_same(made.model, model_in(root / "stock/checkpoint-4"))
    assert_same(made.model, model_in(root / "best"))

    made = trained(root / "improved", settings | {"save_strategy": "best"})
    assert steps(root / "improved") == [4]
    assert_same(made.model, model_in(root / "stock/checkpoint-4"))

    options = {"model": mostly_frozen, "incremental": True}
    made = trained(root / "frozen", **options)
    assert (root / "frozen/checkpoint-8/model.safetensors.index.json").exists()
    assert_same(model_in(root / "frozen/checkpoint-8"), made.model)
    assert_same(trained(root / "frozen", resume=True, **options).model, made.model)


def test_it_works_with_transformers_4(tmp_path):
    run_under_transformers_4(__file__, tmp_path)


if __name__ == "__main__":
    with_transformers_4(Path(sys.argv[1]))

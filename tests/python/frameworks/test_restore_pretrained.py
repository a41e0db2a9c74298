"""Hugging Face folders and repositories restore strictly into their models."""

import libckpt
import pytest
import torch
import transformers
from huggingface_hub import constants as hub
from libckpt.torch import load_file, save_file
from transformers import conversion_mapping
from transformers.core_model_loading import Transpose, WeightConverter

COMMIT = "0" * 40


def gpt2(seed, kind=transformers.GPT2LMHeadModel, vocabulary=16):
    torch.manual_seed(seed)
    sizes = {"n_embd": 8, "n_layer": 2, "n_head": 2, "n_positions": 8, "vocab_size": vocabulary}
    return kind(transformers.GPT2Config(**sizes, bos_token_id=0, eos_token_id=0))


def assert_same_base(model, other):
    states = (each.base_model.state_dict() for each in (model, other))
    torch.testing.assert_close(*states, rtol=0, atol=0)


def amend(folder, tensors):
    save_file(load_file(folder) | tensors, folder / "model.safetensors")


@pytest.fixture
def snapshot(tmp_path, monkeypatch):
    """The folder of org/name in a cache of its own, with the hub in offline mode."""
    monkeypatch.setattr(hub, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(hub, "HF_HUB_OFFLINE", True)
    repository = tmp_path / "models--org--name"
    (repository / "refs").mkdir(parents=True)
    (repository / "refs" / "v1").write_text(COMMIT)
    return repository / "snapshots" / COMMIT


@pytest.mark.parametrize("kind", [transformers.GPT2Model, transformers.GPT2LMHeadModel])
@pytest.mark.parametrize("saved", [transformers.GPT2Model, transformers.GPT2LMHeadModel])
def test_prefix_ties_and_legacy_names_need_no_rules(tmp_path, saved, kind, caplog):
    gpt2(0, saved).save_pretrained(tmp_path)
    prefix = "transformer." * (saved is transformers.GPT2LMHeadModel)
    amend(tmp_path, {f"{prefix}h.0.attn.bias": torch.ones(1, 1, 8, 8)})
    model = gpt2(1, kind)
    report = libckpt.restore(model, tmp_path)
    assert_same_base(model, gpt2(0, saved))
    assert [name.removeprefix("transformer.") for name in report.skipped] == ["h.0.attn.bias"]
    assert not any(record.name == "libckpt" for record in caplog.records)


def test_only_declared_strays_are_excused(tmp_path):
    gpt2(0).save_pretrained(tmp_path)
    amend(tmp_path, {"transformer.mask": torch.ones(2)})
    model = gpt2(1)
    model.gain = torch.nn.Parameter(torch.ones(1))
    with pytest.raises(libckpt.Error) as caught:
        libckpt.restore(model, tmp_path)
    report = caught.value.report
    assert (report.missing, report.unexpected) == (["gain"], ["transformer.mask"])

    model._keys_to_ignore_on_load_missing = ["gain", "lm_head", "ln_f"]
    model.transformer.register_buffer("mask", torch.zeros(2), persistent=False)
    assert sorted(libckpt.restore(model, tmp_path).skipped) == ["gain", "transformer.mask"]
    assert_same_base(model, gpt2(0))
    assert not model.transformer.mask.any()


def test_names_that_transformers_only_renames_are_followed(tmp_path):
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 2, "vocab_size": 8}
    config = transformers.BertConfig(**sizes, num_hidden_layers=1)
    saved, model = transformers.BertModel(config), transformers.BertModel(config)
    torch.nn.init.normal_(saved.embeddings.LayerNorm.weight)
    legacy = {
        "bert." + name.replace("LayerNorm.weight", "LayerNorm.gamma"): tensor
        for name, tensor in saved.state_dict().items()
    }
    save_file(legacy, tmp_path / "model.safetensors")
    libckpt.restore(model, tmp_path)
    assert_same_base(model, saved)


def test_tensor_that_transformers_would_rearrange_is_refused(tmp_path, monkeypatch):
    gpt2(0).save_pretrained(tmp_path)
    transposed = [WeightConverter("wpe.weight", "wpe.weight", operations=[Transpose()])]
    monkeypatch.setattr(conversion_mapping, "get_model_conversion_mapping", lambda _: transposed)
    model = gpt2(1)
    with pytest.raises(libckpt.Error, match=r"wpe\.weight.*from_pretrained"):
        libckpt.restore(model, tmp_path)
    assert_same_base(model, gpt2(1))
    libckpt.restore(model, libckpt.Run(tmp_path / "run").save(1, {"model": gpt2(0)}))
    assert_same_base(model, gpt2(0))


@pytest.mark.parametrize("form", ["one file", "shards", "pickle"])
def test_cached_repository_is_a_fallback_offline(tmp_path, snapshot, form):
    gpt2(0).save_pretrained(snapshot, max_shard_size="2KB" if form == "shards" else "1GB")
    if form == "pickle":
        (snapshot / "model.safetensors").unlink()
        torch.save(gpt2(0).state_dict(), snapshot / "pytorch_model.bin")
    model, run = gpt2(1, vocabulary=20), libckpt.Run(tmp_path / "run")
    found = run.resume({"model": model}, fallback="hf://org/name@v1", resize="*.weight")
    assert found.path == snapshot
    assert torch.equal(model.lm_head.weight[:16], gpt2(0).lm_head.weight)
    assert torch.equal(model.lm_head.weight[16:], gpt2(1, vocabulary=20).lm_head.weight[16:])


@pytest.mark.usefixtures("snapshot")
def test_repository_out_of_reach_is_an_error(tmp_path):
    with pytest.raises(libckpt.Error, match="hf://org/other"):
        libckpt.Run(tmp_path / "run").resume({"model": gpt2(1)}, fallback="hf://org/other")

"""The exports of Hugging Face models load with from_pretrained, with equal values."""

import json

import pytest
import tokenizers
import torch
import transformers
from libckpt import Run
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer

SIZES = {
    "vocab_size": 32,
    "hidden_size": 16,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "bos_token_id": 0,
    "eos_token_id": 1,
}
EXTRAS = {
    "gpt2": {},  # tied
    "gpt_neox": {"intermediate_size": 8},  # renames its head when it saves
    "mixtral": {"intermediate_size": 8, "num_key_value_heads": 2},  # splits its experts
}


def tiny(kind="gpt2", **changes):
    torch.manual_seed(0)
    config = AutoConfig.for_model(kind, **{**SIZES, **EXTRAS[kind], **changes})
    return AutoModelForCausalLM.from_config(config)


@pytest.mark.parametrize("dedupe", [False, True])
@pytest.mark.parametrize("kind", EXTRAS)
def test_an_export_loads_with_equal_values(tmp_path, kind, dedupe):
    model = tiny(kind).to(torch.bfloat16)
    model.generation_config.max_new_tokens = 7
    before = model.config.to_json_string(use_diff=False)
    saved = Run(tmp_path / "out", dedupe=dedupe).save(1, {"model": torch.compile(model)})
    assert model.config.to_json_string(use_diff=False) == before
    loaded = AutoModelForCausalLM.from_pretrained(saved.export(tmp_path / "release"))
    torch.testing.assert_close(loaded.state_dict(), model.state_dict(), rtol=0, atol=0)
    assert loaded.config.architectures == [type(model).__name__]
    assert loaded.generation_config.max_new_tokens == 7
    tied = loaded.get_input_embeddings().weight is loaded.get_output_embeddings().weight
    assert tied == (kind == "gpt2")


def test_a_checkpoint_is_a_path_for_from_pretrained(tmp_path):
    model = tiny()
    loaded = AutoModelForCausalLM.from_pretrained(Run(tmp_path).save(1, {"model": model}))
    torch.testing.assert_close(loaded.state_dict(), model.state_dict(), rtol=0, atol=0)


def test_a_cast_and_sharded_export_loads_with_its_tokenizer(tmp_path):
    words = tokenizers.Tokenizer(tokenizers.models.WordLevel({"?": 0, "a": 1}, unk_token="?"))
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=words)
    model, run = tiny(), Run(tmp_path / "out")
    run.save(1, {"model": model}, files=[tokenizer])
    release = run.export(tmp_path / "release", step=1, dtype=torch.float16, max_shard_size="20KB")
    assert AutoTokenizer.from_pretrained(release).encode("a") == [1]
    loaded = AutoModelForCausalLM.from_pretrained(release)
    torch.testing.assert_close(loaded.state_dict(), model.half().state_dict(), rtol=0, atol=0)


def test_the_users_own_config_wins(tmp_path):
    run, own = Run(tmp_path), tiny(n_inner=4).config
    for step, files in enumerate(([own], {"config.json": own.to_json_string().encode()})):
        saved = run.save(step, {"model": tiny()}, files=files)
        assert json.loads(saved.file("config.json").read_text())["n_inner"] == 4


def test_no_config_is_attached_that_could_describe_another_model(tmp_path):
    run = Run(tmp_path)
    teaching = run.save(1, {"model": torch.nn.Linear(1, 1), "teacher": tiny()})
    assert "config.json" not in teaching.files
    assert "config.json" not in run.save(2, {"model_a": tiny(), "model_b": tiny(n_inner=4)}).files
    assert "config.json" in run.save(3, {"model_a": tiny(), "model_b": tiny()}).files


def test_doubtful_sampling_settings_do_not_cost_a_checkpoint(tmp_path):
    model = tiny()
    model.generation_config.temperature = 0.5  # without do_sample, save_pretrained refuses this
    release = Run(tmp_path / "out").save(1, {"model": model}).export(tmp_path / "release")
    assert AutoModelForCausalLM.from_pretrained(release).generation_config.temperature == 0.5

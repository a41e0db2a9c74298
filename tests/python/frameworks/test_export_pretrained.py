"""The export of a model of Hugging Face's libraries is what its save_pretrained writes."""

import json
import os
import subprocess
from pathlib import Path

import diffusers
import libckpt.torch
import peft
import pytest
import sentence_transformers
import tokenizers
import torch
import transformers
from libckpt import Run
from pretrained_support import (
    ARCHITECTURES,
    assert_same_folder,
    contents,
    output,
    run_under_transformers_4,
    tiny,
    trained,
)
from sentence_transformers.sentence_transformer import modules

NEW_IN_VERSION_5 = {"NomicBertModel"}
# Unless it was loaded from such names, save_pretrained itself does not write those of version 4.
UNLOADABLE_IF_FRESH = {"LlavaForConditionalGeneration"}


def export_and_compare(model, folder, **options):
    """Exports from Python and with the command, and returns the former."""
    saved = Run(folder / "out").save(1, {"model": model})
    saved.export(folder / "python")
    command = [os.environ["CKPT"], "export", folder / "out", folder / "command", "--step", "1"]
    subprocess.run(command, check=True, capture_output=True)
    model.save_pretrained(str(folder / "expected"), **options)
    assert_same_folder(folder / "python", folder / "expected")
    assert_same_folder(folder / "command", folder / "expected")
    return folder / "python"


@pytest.mark.parametrize("name", ARCHITECTURES)
def test_a_fresh_and_a_loaded_model_export_as_they_save(tmp_path, caplog, name):
    model, inputs = tiny(name), ARCHITECTURES[name][1]
    loaded = type(model).from_pretrained(export_and_compare(model, tmp_path / "fresh"))
    torch.testing.assert_close(output(loaded, inputs), output(model, inputs))
    export_and_compare(loaded, tmp_path / "loaded")
    assert not [each for each in caplog.records if each.name == "libckpt"]


def test_transformers_4_gives_the_same_outputs_and_exports_as_it_saves(tmp_path):
    script, expected = Path(__file__).with_name("in_transformers_4.py"), {}
    run_under_transformers_4(script, "save", tmp_path)
    for name in ARCHITECTURES.keys() - NEW_IN_VERSION_5:
        tuned = trained(getattr(transformers, name).from_pretrained(tmp_path / "hub" / name))
        models = {"tuned": tuned} | ({} if name in UNLOADABLE_IF_FRESH else {"fresh": tiny(name)})
        for origin, model in models.items():
            export_and_compare(model, tmp_path / origin / name)
            expected[origin, name] = output(model, ARCHITECTURES[name][1])
    run_under_transformers_4(script, "load", tmp_path)
    torch.testing.assert_close(torch.load(tmp_path / "outputs.pt"), expected, rtol=1e-4, atol=1e-4)


def test_a_tied_tensor_is_stored_once_and_libckpt_reads_both_names(tmp_path):
    model = tiny("GPTNeoXForCausalLM", tie_word_embeddings=True)
    file = export_and_compare(model, tmp_path) / "model.safetensors"
    assert "embed_out.weight" not in contents(file.parent)[file.name]
    assert (
        libckpt.torch.load_file(file)["embed_out.weight"].tolist() == model.lm_head.weight.tolist()
    )


def test_an_averaged_model_exports_as_the_model_inside(tmp_path):
    model = tiny("MixtralForCausalLM")
    average = torch.optim.swa_utils.AveragedModel(model)
    for _ in range(2):
        average.update_parameters(trained(model))
    saved = Run(tmp_path / "out").save(1, {"model": model, "average": average})
    average.module.save_pretrained(tmp_path / "expected")
    assert_same_folder(saved.export(tmp_path / "export", item="average"), tmp_path / "expected")


def test_a_conversion_that_computes_values_is_named(tmp_path, caplog, monkeypatch):
    def doubling(model, tensors):
        return tensors | {"model.norm.weight": tensors["model.norm.weight"] * 2}

    monkeypatch.setattr("transformers.core_model_loading.revert_weight_conversion", doubling)
    saved = Run(tmp_path / "out").save(1, {"model": (model := tiny(tie_word_embeddings=False))})
    assert "computes" in caplog.text
    caplog.clear()
    tensors = contents(saved.export(tmp_path / "export"))["model.safetensors"]
    assert 'computes "model.norm.weight" (in doubling)' in caplog.text
    assert tensors["model.norm.weight"][2] == model.model.norm.weight.tolist()


def lora(**changes):
    return peft.LoraConfig(**{"r": 2, "target_modules": ["q_proj"], **changes})


PROMPT = {"task_type": "CAUSAL_LM", "num_virtual_tokens": 3}
ADAPTERS = {
    "lora": lambda: lora(task_type="CAUSAL_LM"),
    "dora": lambda: lora(use_dora=True),
    "modules_to_save": lambda: lora(modules_to_save=["lm_head", "norm"]),
    "embeddings": lambda: lora(target_modules=["embed_tokens"]),
    "tokens": lambda: lora(trainable_token_indices=[3, 5]),
    "ia3": lambda: peft.IA3Config(),
    "vera": lambda: peft.VeraConfig(r=2, target_modules=["q_proj"]),
    "prompt": lambda: peft.PromptTuningConfig(**PROMPT),
    "prefix": lambda: peft.PrefixTuningConfig(**PROMPT),
}


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("kind", ADAPTERS)
def test_an_adapter_exports_as_it_saves(tmp_path, caplog, kind):
    def base():
        return tiny(tie_word_embeddings=False)

    model = trained(peft.get_peft_model(base(), ADAPTERS[kind]()))
    loaded = peft.PeftModel.from_pretrained(base(), export_and_compare(model, tmp_path))
    torch.testing.assert_close(output(loaded), output(model))
    partial = Run(tmp_path / "partial").save(1, {"model": libckpt.trainable(model)})
    assert_same_folder(partial.export(tmp_path / "of-partial"), tmp_path / "expected")
    assert not caplog.records


def test_a_save_warns_of_a_merged_adapter(tmp_path, caplog):
    model = trained(peft.get_peft_model(tiny(), lora()))
    model.merge_adapter()
    Run(tmp_path).save(1, {"model": model})
    assert 'adapter "default" merged into its base' in caplog.text


def test_statistics_that_an_adapter_lacks_are_named(tmp_path, caplog):
    model = peft.get_peft_model(tiny("ResNetModel"), lora(target_modules=["convolution"]))
    export_and_compare(model.train(), tmp_path)
    assert "normalization.running_mean" in caplog.text


def test_a_subclass_that_saves_in_its_own_way_is_named(tmp_path, caplog):
    class Own(transformers.LlamaForCausalLM):
        def save_pretrained(self, folder):
            raise NotImplementedError

    Run(tmp_path / "out").save(1, {"model": Own(tiny().config)})
    assert "Own has a save_pretrained() of its own" in caplog.text


def test_an_average_of_a_checkpoint_and_a_folder_says_to_export_first(tmp_path):
    export = export_and_compare(tiny("MixtralForCausalLM"), tmp_path)
    with pytest.raises(ValueError, match="export it, and average the export"):
        libckpt.average([export, tmp_path / "out/checkpoint-1"], tmp_path / "mean")


def test_each_adapter_is_exported_into_its_folder(tmp_path):
    model = peft.get_peft_model(tiny(), lora())
    model.add_adapter("policy", lora(r=3, target_modules=["v_proj"]))
    model.set_adapter("policy")
    export = export_and_compare(trained(model), tmp_path)
    loaded = peft.PeftModel.from_pretrained(tiny(), export / "policy")
    torch.testing.assert_close(output(loaded), output(model))


@pytest.mark.parametrize("wait", [True, False])
@pytest.mark.parametrize("state", [{}, {"model": {"w": torch.ones(1)}}], ids=["alone", "beside"])
def test_an_adapter_among_the_files_is_an_item_that_is_exported(tmp_path, state, wait):
    model = trained(peft.get_peft_model(tiny(), lora()))
    with Run(tmp_path / "out") as run:
        run.save(1, state, files=[model], wait=wait)
    saved = Run(tmp_path / "out").latest()
    assert sorted(saved.items) == ["adapter_model", *state]
    loaded = peft.PeftModel.from_pretrained(tiny(), saved.export(tmp_path / "export"))
    torch.testing.assert_close(output(loaded), output(model))


def test_the_ranks_that_adalora_has_pruned_are_left_out(tmp_path):
    config = peft.AdaLoraConfig(init_r=4, target_r=2, target_modules=["q_proj"], total_step=9)
    model = trained(peft.get_peft_model(tiny(), config))
    config.rank_pattern = {
        "model.layers.0.self_attn.q_proj.lora_E.default": [True, False, True, True]
    }
    tensors = contents(export_and_compare(model, tmp_path))["adapter_model.safetensors"]
    assert sorted(shape for _, shape, _ in tensors.values()) == [(3, 1), (3, 16), (16, 3)]


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_resized_embeddings_go_with_the_adapter(tmp_path):
    tiny().save_pretrained(tmp_path / "base")
    base = transformers.LlamaForCausalLM.from_pretrained(tmp_path / "base")
    base.resize_token_embeddings(40, mean_resizing=False)
    model = trained(peft.get_peft_model(base, lora()))
    tensors = contents(export_and_compare(model, tmp_path))["adapter_model.safetensors"]
    assert "base_model.model.model.embed_tokens.weight" in tensors
    partial = Run(tmp_path / "partial").save(1, {"model": libckpt.trainable(model)})
    assert_same_folder(partial.export(tmp_path / "of-partial"), tmp_path / "expected")


def test_a_model_with_an_added_adapter_exports_that(tmp_path):
    model = tiny("MixtralForCausalLM")
    model.add_adapter(lora(), "policy")
    loaded = tiny("MixtralForCausalLM")
    loaded.load_adapter(str(export_and_compare(trained(model), tmp_path)))
    torch.testing.assert_close(output(loaded), output(model))


def unet():
    torch.manual_seed(0)
    return diffusers.UNet2DConditionModel(
        block_out_channels=[4],
        down_block_types=["DownBlock2D"],
        up_block_types=["UpBlock2D"],
        layers_per_block=1,
        norm_num_groups=2,
        cross_attention_dim=4,
        attention_head_dim=2,
    )


NOISY = {
    "sample": torch.ones(1, 4, 4, 4),
    "timestep": 1,
    "encoder_hidden_states": torch.eye(4)[None],
}


def test_a_diffusers_model_exports_as_it_saves(tmp_path):
    model = trained(unet())
    loaded = type(model).from_pretrained(export_and_compare(model, tmp_path))
    torch.testing.assert_close(output(loaded, NOISY), output(model, NOISY))


def test_a_diffusers_model_with_an_adapter_exports_that(tmp_path):
    """Its save_pretrained would write names with which from_pretrained loads random weights."""
    model = unet()
    model.add_adapter(lora(target_modules=["to_v"], lora_alpha=16))
    export = Run(tmp_path / "out").save(1, {"model": trained(model)}).export(tmp_path / "export")
    loaded = peft.PeftModel.from_pretrained(unet(), export)
    torch.testing.assert_close(output(loaded, NOISY), output(model, NOISY))


@pytest.mark.parametrize("weights", [None, ["unet", "text_encoder"]])
def test_each_of_several_models_exports_with_its_own_configs(tmp_path, weights):
    state = {"unet": unet(), "text_encoder": tiny("GPTNeoXForCausalLM")}
    saved = Run(tmp_path / "out", weights=weights).save(1, state)
    for item, model in state.items():
        model.save_pretrained(tmp_path / "expected" / item)
        assert_same_folder(saved.export(tmp_path / item, item=item), tmp_path / "expected" / item)


@pytest.fixture
def encoder(tmp_path):
    """The folder of a BERT with its tokenizer."""
    vocabulary = {"?": 0, "a": 2, "b": 3}
    words = tokenizers.Tokenizer(tokenizers.models.WordLevel(vocabulary, unk_token="?"))
    words.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=words, pad_token="?")
    tokenizer.save_pretrained(tmp_path / "bert")
    transformers.BertModel(tiny("BertForMaskedLM").config).save_pretrained(tmp_path / "bert")
    return str(tmp_path / "bert")


@pytest.mark.parametrize("with_lora", [False, True])
def test_a_sentence_transformer_exports_as_it_saves(tmp_path, encoder, with_lora):
    steps = [modules.Transformer(encoder), modules.Pooling(16), modules.Dense(16, 4)]
    model = sentence_transformers.SentenceTransformer(modules=[*steps, modules.Normalize()])
    if with_lora:
        model.add_adapter(lora(target_modules=["value"]))
    export = export_and_compare(trained(model), tmp_path, create_model_card=False)
    loaded = sentence_transformers.SentenceTransformer(str(export))
    torch.testing.assert_close(loaded.encode(["a b"]), model.encode(["a b"]))
    # With a config beside it, the item's names would load as a random BERT.
    assert not (tmp_path / "out/checkpoint-1/config.json").exists()


def test_the_routes_of_a_sentence_transformer_are_exported(tmp_path, encoder):
    shared = [modules.Transformer(encoder), modules.Pooling(16)]
    router = modules.Router.for_query_document([*shared, modules.Dense(16, 16)], shared)
    model = trained(sentence_transformers.SentenceTransformer(modules=[router]))
    export_and_compare(model, tmp_path, create_model_card=False)


def test_a_cross_encoder_exports_as_it_saves(tmp_path, encoder):
    model = trained(sentence_transformers.CrossEncoder(encoder, num_labels=1))
    export = export_and_compare(model, tmp_path, create_model_card=False)
    loaded = sentence_transformers.CrossEncoder(str(export))
    torch.testing.assert_close(loaded.predict([("a", "b")]), model.predict([("a", "b")]))
    assert json.loads((export / "modules.json").read_text())[0]["path"] == ""

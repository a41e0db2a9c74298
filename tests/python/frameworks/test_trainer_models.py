"""Models that a stock Trainer saves or resumes only in part."""

import copy

import peft
import pytest
import torch
from trainer_support import (
    BY_ERROR,
    At,
    assert_same,
    flip,
    gpt2,
    lora,
    model_in,
    trained,
    trainer,
    warnings,
)

pytestmark = pytest.mark.filterwarnings("ignore")

SETTINGS = BY_ERROR | {"remove_unused_columns": False}


def compiled(module):
    return torch.compile(module, backend="eager")


def with_a_compiled_layer():
    model = gpt2()
    model.transformer.h[0].mlp = compiled(model.transformer.h[0].mlp)
    return model


def with_a_trained_norm():
    model = lora()
    model.transformer.ln_f.requires_grad_(True)
    return model


def with_a_batch_norm():
    model = lora()
    model.transformer.ln_f = torch.nn.BatchNorm1d(8, affine=False)
    return model


def with_a_prompt_encoder():
    sizes = {"num_virtual_tokens": 2, "encoder_hidden_size": 8}
    return peft.get_peft_model(
        gpt2(positions=10), peft.PromptEncoderConfig(task_type="CAUSAL_LM", **sizes)
    )


def added_in_place():
    model = gpt2()
    model.add_adapter(peft.LoraConfig(r=2, target_modules=["c_attn"], fan_in_fan_out=True))
    return model


def with_two_active_adapters():
    model = lora("default", "policy")
    model.base_model.set_adapter(["default", "policy"])
    return model


# How to build each, and the tensor that a warning names.
MODELS = {
    "compiled adapter": (lambda: compiled(lora()), None),
    "compiled layer": (with_a_compiled_layer, None),
    "trained norm": (with_a_trained_norm, "ln_f.weight"),
    "batch norm": (with_a_batch_norm, "ln_f.running_mean"),
    "prompt encoder": (with_a_prompt_encoder, None),
    "in place": (added_in_place, None),
    "two active": (with_two_active_adapters, None),
}


@pytest.mark.parametrize("kind", MODELS)
def test_it_resumes_exactly_and_loads_its_best(tmp_path, caplog, kind):
    build, named = MODELS[kind]
    whole, states = trainer(tmp_path, SETTINGS, model=build), []
    whole.add_callback(
        At("on_save", 4, lambda _: states.append(copy.deepcopy(whole.model.state_dict())))
    )
    whole.train()
    assert [named in each for each in warnings(caplog)] == [True] * bool(named)
    flip(tmp_path / "checkpoint-8/optimizer.pt")
    assert_same(trained(tmp_path, SETTINGS, model=build, resume=True).model, whole.model)
    best = trained(tmp_path, SETTINGS | {"load_best_model_at_end": True}, model=build, resume=True)
    assert_same(best.model, states[0])


def test_the_export_of_a_model_with_a_compiled_layer_has_the_plain_names(tmp_path):
    trained(tmp_path / "plain", SETTINGS)
    trained(tmp_path / "out", SETTINGS, model=with_a_compiled_layer, export_best=tmp_path / "best")
    assert_same(model_in(tmp_path / "best"), model_in(tmp_path / "plain/checkpoint-4"))


def test_a_plain_adapter_has_no_further_file(tmp_path):
    trained(tmp_path, {"max_steps": 2}, model=lora)
    names = [file.name for file in tmp_path.rglob("*.safetensors")]
    assert names == ["adapter_model.safetensors"]


@pytest.mark.parametrize("base, warned", [("./first/", 0), ("second", 1)])
def test_a_resume_onto_another_base_model_warns(tmp_path, monkeypatch, caplog, base, warned):
    def on(folder):
        gpt2().save_pretrained(folder)
        config = peft.LoraConfig(r=2, target_modules=["c_attn"])
        return lambda: peft.get_peft_model(model_in(folder), config)

    monkeypatch.chdir(tmp_path)
    trained("out", {"max_steps": 2}, model=on("first"))
    trained("out", model=on(base), resume=True)
    assert sum("base model 'first', and is now on" in each for each in warnings(caplog)) == warned


@pytest.mark.parametrize("change", [{"target_modules": ["c_fc"]}, {"lora_alpha": 64}], ids=str)
def test_another_adapter_is_not_resumed(tmp_path, change):
    def other():
        config = peft.LoraConfig(**{"r": 2, "target_modules": ["c_attn"]} | change)
        return peft.get_peft_model(gpt2(), config)

    trained(tmp_path, {"max_steps": 2}, model=lora)
    with pytest.raises(ValueError, match=f"the stored adapter has {min(change)}="):
        trained(tmp_path, model=other, resume=True, keep_last=1)
    assert (tmp_path / "checkpoint-2").exists()

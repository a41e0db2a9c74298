"""A model with PEFT's adapters takes the folder of an adapter, or that of a base model."""

import libckpt
import peft
import pytest
import torch
from huggingface_hub import constants as hub
from pretrained_support import output, tiny, trained

METHODS = {
    "lora": lambda **more: peft.LoraConfig(**{"r": 2, "target_modules": ["q_proj"]} | more),
    "dora": lambda: METHODS["lora"](use_dora=True),
    "copies": lambda: METHODS["lora"](modules_to_save=["norm"]),
    "embedding": lambda: METHODS["lora"](target_modules=["embed_tokens"]),
    "tokens": lambda: METHODS["lora"](trainable_token_indices=[3, 5]),
    "ia3": lambda: peft.IA3Config(target_modules=["k_proj"], feedforward_modules=[]),
    "prompt": lambda: peft.PromptTuningConfig(task_type="CAUSAL_LM", num_virtual_tokens=2),
}


def adapted(method="lora", name="default", base=None, **settings):
    base = base or tiny(tie_word_embeddings=False)
    return peft.get_peft_model(base, METHODS[method](**settings), adapter_name=name).eval()


def assert_same(model, other):
    assert torch.equal(output(model), output(other))


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(("saved_as", "name"), [("default", "policy"), ("policy", "default")])
def test_an_adapter_restores_under_any_name(tmp_path, method, saved_as, name):
    saved = trained(adapted(method, saved_as))
    saved.save_pretrained(tmp_path / "hub")
    export = libckpt.Run(tmp_path / "run").save(1, {"model": saved}).export(tmp_path / "out")
    for source in (tmp_path / "hub", export):
        model = adapted(method, name)
        libckpt.restore(model, source)
        assert_same(model, saved)


def test_each_adapter_takes_its_own_subfolder(tmp_path):
    saved, model = adapted(), adapted()
    for each in (saved, model):
        each.add_adapter("policy", METHODS["lora"](r=4))
    trained(saved).set_adapter("policy")
    with libckpt.Run(tmp_path).stage(1) as folder:
        trained(saved).save_pretrained(folder)
    libckpt.restore(model, tmp_path / "checkpoint-1")
    torch.testing.assert_close(model.state_dict(), saved.state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize("architecture", ["LlamaForCausalLM", "MixtralForCausalLM"])
@pytest.mark.parametrize("method", ["lora", "copies", "prompt"])
def test_a_base_and_then_an_adapter_make_the_model(tmp_path, architecture, method):
    tiny(architecture).save_pretrained(tmp_path / "base")
    saved = trained(adapted(method, base=tiny(architecture)))
    saved.save_pretrained(tmp_path / "adapter")
    model = adapted(method, "policy", trained(tiny(architecture)))
    libckpt.restore(model, tmp_path / "base")
    if method != "prompt":
        assert_same(model, tiny(architecture))
    libckpt.restore(model, tmp_path / "adapter")
    assert_same(model, saved)


def test_an_adapter_that_transformers_added_restores(tmp_path):
    saved, model = trained(adapted()), tiny(tie_word_embeddings=False)
    saved.save_pretrained(tmp_path)
    model.add_adapter(METHODS["lora"](), "policy")
    libckpt.restore(model, tmp_path)
    assert_same(model, saved)


@pytest.mark.parametrize("source", ["hub", "run/checkpoint-1", "whole/checkpoint-1", "out"])
def test_trainable_falls_back_and_then_resumes(tmp_path, source, caplog):
    saved = adapted()
    item = libckpt.trainable(saved)
    trained(saved).save_pretrained(tmp_path / "hub")
    libckpt.Run(tmp_path / "run").save(1, {"model": item}).export(tmp_path / "out")
    libckpt.Run(tmp_path / "whole").save(1, {"model": saved})
    run = libckpt.Run(tmp_path / "new")
    for resumed in (False, True):
        model = adapted()
        state = {"model": libckpt.trainable(model)}
        assert run.resume(state, fallback=tmp_path / source).resumed is resumed
        assert_same(model, saved)
        stored = (run.latest() if resumed else run.save(1, state)).load("model")
        assert all("lora_" in name for name in stored)
    assert not [each for each in caplog.records if each.name == "libckpt"]


def test_a_trainable_checkpoint_refuses_another_base(tmp_path):
    checkpoint = libckpt.Run(tmp_path).save(1, {"model": libckpt.trainable(trained(adapted()))})
    with pytest.raises(libckpt.Error, match="another base"):
        libckpt.restore(adapted(base=trained(tiny(tie_word_embeddings=False))), checkpoint)


@pytest.mark.parametrize("setting", [{"lora_alpha": 32}, {"use_rslora": True}])
def test_another_scaling_is_named(tmp_path, setting, caplog):
    saved, model, key = trained(adapted()), adapted(**setting), next(iter(setting))
    saved.save_pretrained(tmp_path / "hub")
    with pytest.raises(libckpt.Error, match=key):
        libckpt.restore(model, tmp_path / "hub")
    assert_same(model, adapted())
    libckpt.restore(model, libckpt.Run(tmp_path / "run").save(1, {"model": saved}))
    assert key in caplog.text


def test_what_would_give_other_outputs_is_refused(tmp_path):
    tiny(tie_word_embeddings=False).save_pretrained(tmp_path / "base")
    trained(adapted()).save_pretrained(tmp_path / "adapter")
    merged = adapted()
    merged.merge_adapter()
    for model, source, reason in (
        (tiny(), "adapter", "holds a PEFT adapter"),
        (merged, "adapter", "unmerge_adapter"),
        (adapted(init_lora_weights="pissa"), "base", "pissa"),
        (adapted(target_modules=["q_proj", "v_proj"]), "adapter", "v_proj"),
    ):
        with pytest.raises(libckpt.Error, match=reason):
            libckpt.restore(model, tmp_path / source)


def test_a_cached_repository_of_an_adapter_restores(tmp_path, monkeypatch):
    monkeypatch.setattr(hub, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(hub, "HF_HUB_OFFLINE", True)
    saved, model, commit = trained(adapted()), adapted(), "0" * 40
    saved.save_pretrained(tmp_path / "models--org--name" / "snapshots" / commit)
    libckpt.restore(model, f"hf://org/name@{commit}")
    assert_same(model, saved)


def test_another_adapter_under_a_base_folder_is_named_and_left(tmp_path, caplog):
    tiny(tie_word_embeddings=False).save_pretrained(tmp_path)
    trained(adapted()).save_pretrained(tmp_path / "experiment")
    model = adapted()
    libckpt.restore(model, tmp_path)
    assert_same(model, adapted())
    assert "experiment" in caplog.text

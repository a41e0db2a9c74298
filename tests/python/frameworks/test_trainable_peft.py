"""trainable() on Hugging Face's models: what PEFT freezes, and what no second start would have."""

import libckpt
import peft
import pytest
import torch
import transformers
from libckpt import Run, trainable
from libckpt.torch import load_file
from torch import nn

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

WORDS = torch.arange(8).view(2, 4)


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    folder = tmp_path_factory.mktemp("base")
    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "intermediate_size": 32, "num_attention_heads": 2, "vocab_size": 64}
    config = transformers.LlamaConfig(
        num_hidden_layers=2, tie_word_embeddings=True, pad_token_id=0, **sizes
    )
    transformers.LlamaForCausalLM(config).save_pretrained(folder)
    return str(folder)


def load(base):
    return transformers.AutoModelForCausalLM.from_pretrained(base)


def classifier(base):
    return transformers.AutoModelForSequenceClassification.from_pretrained(base)


def resized(base):
    model = load(base)
    model.resize_token_embeddings(70, mean_resizing=False)
    return model


def lora(**options):
    return peft.LoraConfig(r=2, init_lora_weights=False, **options)


def with_two_adapters(base):
    model = peft.get_peft_model(load(base), lora())
    model.add_adapter("other", lora(target_modules=["o_proj"]))
    return model


def added_in_place(base):
    model = load(base)
    model.add_adapter(lora())
    return model


def resized_without_peft(base):
    model = resized(base).requires_grad_(False)
    model.model.norm.requires_grad_(True)
    return model


def train(model):
    optimizer = torch.optim.SGD(model.parameters(), lr=0.5)
    model(WORDS).logits.square().mean().backward()
    optimizer.step()
    optimizer.zero_grad()


def assert_same(model, other):
    torch.testing.assert_close(model.state_dict(), other.state_dict(), rtol=0, atol=0)


def save(folder, model, step=1):
    return Run(folder, durable=False).save(step, {"model": trainable(model)})


def frozen_but_stored(checkpoint, model):
    frozen = {k for k, v in model.named_parameters(remove_duplicate=False) if not v.requires_grad}
    return {name.split(".")[-2] for name in frozen & set(checkpoint.load("model"))}


PROMPT = peft.PromptTuningConfig(task_type="CAUSAL_LM", num_virtual_tokens=2)
# How to build each, and the layers whose frozen tensors differ from one start to the next.
MODELS = {
    "lora": (lambda base: peft.get_peft_model(load(base), lora()), set()),
    "dora": (lambda base: peft.get_peft_model(load(base), lora(use_dora=True)), set()),
    "prompt": (lambda base: peft.get_peft_model(load(base), PROMPT), set()),
    "in place": (added_in_place, set()),
    "inactive adapter": (with_two_adapters, {"other"}),
    "new head": (lambda base: peft.get_peft_model(classifier(base), lora()), {"score"}),
    "trained head": (
        lambda base: peft.get_peft_model(classifier(base), lora(task_type="SEQ_CLS")),
        {"original_module"},
    ),
    "copy of a tied head": (
        lambda base: peft.get_peft_model(load(base), lora(modules_to_save=["lm_head"])),
        set(),
    ),
    "wrapped embeddings": (
        lambda base: peft.get_peft_model(load(base), lora(target_modules=["embed_tokens"])),
        {"base_layer", "lm_head"},
    ),
    "resized without PEFT": (resized_without_peft, {"embed_tokens", "lm_head"}),
    "resized": (
        lambda base: peft.get_peft_model(resized(base), lora()),
        {"embed_tokens", "lm_head"},
    ),
}


@pytest.mark.parametrize("kind", MODELS)
def test_a_start_with_another_seed_resumes(tmp_path, base, kind, caplog):
    build, random = MODELS[kind]
    torch.manual_seed(1)
    model = build(base)
    train(model)
    assert frozen_but_stored(save(tmp_path, model), model) == random
    warnings = [each.message for each in caplog.records if each.name == "libckpt"]
    lacks = 'an export lacks the frozen "base_model.model.score.weight"'
    assert [lacks in each for each in warnings] == [True] * (kind == "new head")
    torch.manual_seed(2)
    fresh = build(base)
    Run(tmp_path).resume({"model": trainable(fresh)})
    assert_same(fresh, model)


@pytest.mark.parametrize("kind", ["lora", "inactive adapter", "resized", "trained head"])
def test_the_export_is_that_of_save_pretrained(tmp_path, base, kind):
    def weights(folder):
        files = folder.rglob("*.safetensors")
        return {str(file.relative_to(folder)): load_file(file) for file in files}

    model = MODELS[kind][0](base)
    train(model)
    model.save_pretrained(tmp_path / "theirs")
    ours = save(tmp_path / "run", model).export(tmp_path / "ours")
    torch.testing.assert_close(weights(ours), weights(tmp_path / "theirs"), rtol=0, atol=0)


def test_a_trained_adapter_survives_a_switch_and_an_evaluation(tmp_path, base):
    model, fresh = with_two_adapters(base), with_two_adapters(base)
    train(model)
    model.set_adapter("other")
    train(model)
    saved = save(tmp_path, model.requires_grad_(False))
    assert all("lora_" in name for name in saved.load("model"))
    Run(tmp_path).resume({"model": trainable(fresh)})
    assert_same(fresh, model)


def test_a_merged_adapter_is_refused_and_what_unmerging_rounds_is_stored(tmp_path, base):
    model, fresh = with_two_adapters(base), with_two_adapters(base)
    save(tmp_path, model)
    model.merge_adapter()
    with pytest.raises(ValueError, match=r'"default" merged .* unmerge_adapter\(\)'):
        save(tmp_path, model, 2)
    model.unmerge_adapter()
    assert "base_layer" in frozen_but_stored(save(tmp_path, model, 2), model)
    Run(tmp_path).resume({"model": trainable(fresh)})
    assert_same(fresh, model)


def probe(start):
    torch.manual_seed(0)
    frozen = nn.Linear(4, 4).requires_grad_(False)
    torch.manual_seed(start)
    return nn.Sequential(frozen, nn.Linear(4, 2))


def test_a_part_of_a_plain_module_is_not_exported_as_the_whole(tmp_path):
    saved = save(tmp_path / "run", probe(1))
    with pytest.raises(ValueError, match='lacks the frozen "0.weight"'):
        saved.export(tmp_path / "refused")
    assert not (tmp_path / "refused").exists()
    libckpt.convert(saved, tmp_path / "head.safetensors")
    assert set(load_file(tmp_path / "head.safetensors")) == {"1.weight", "1.bias"}


def test_a_base_that_only_a_fallback_loads_is_stored(tmp_path, caplog):
    def start(seed):
        torch.manual_seed(seed)
        model = nn.Sequential(nn.Linear(4, 4).requires_grad_(False), nn.Linear(4, 2))
        Run(tmp_path / "run").resume({"model": trainable(model)}, fallback=pretrained)
        return model

    pretrained = Run(tmp_path / "pretrained").save(1, {"model": probe(1)})
    save(tmp_path / "run", start(5))
    assert "stores most or all" in caplog.text
    assert_same(start(6), probe(1))

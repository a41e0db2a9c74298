"""What save_pretrained writes restores into the model in memory, whatever it has changed."""

import diffusers
import libckpt
import pytest
import safetensors.torch
import sentence_transformers
import torch
import transformers
from pretrained_support import ARCHITECTURES, run_under_transformers_4, tiny, trained
from sentence_transformers.sentence_transformer import modules
from torch.optim.swa_utils import AveragedModel
from transformers import conversion_mapping
from transformers.core_model_loading import Transpose, WeightConverter

MIXTRAL = "MixtralForCausalLM"


def values(model):
    return {name: each.clone() for name, each in model.state_dict().items()}


def assert_holds(model, expected):
    torch.testing.assert_close(values(model), expected, rtol=0, atol=0)


def edit(folder, change):
    file = folder / "model.safetensors"
    safetensors.torch.save_file(change(safetensors.torch.load(file.read_bytes())), file)


def ours(caplog):
    return [each.getMessage() for each in caplog.records if each.name == "libckpt"]


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_every_form_of_a_model_restores(tmp_path, architecture, caplog):
    model = tiny(architecture)
    expected = values(model)
    model.save_pretrained(tmp_path / "hub")
    checkpoint = libckpt.Run(tmp_path / "run").save(1, {"model": model})
    in_memory = tmp_path / "in_memory.safetensors"
    safetensors.torch.save_file(expected, in_memory)
    for source in (tmp_path / "hub", checkpoint, checkpoint.export(tmp_path / "out"), in_memory):
        libckpt.restore(trained(model), source)
        assert_holds(model, expected)
    assert not ours(caplog)


def test_what_version_4_saves_restores_in_both_versions(tmp_path):
    """Most of the hub's folders have its names."""
    names = "LlavaForConditionalGeneration", MIXTRAL, "GPTNeoXForCausalLM", "CLIPModel"
    script = """if True:
        import sys, libckpt, torch, transformers
        from pretrained_support import tiny, trained
        assert transformers.__version__.startswith("4.")
        for name in sys.argv[1:]:
            tiny(name).save_pretrained(name)
            libckpt.restore(model := trained(tiny(name)), name)
            torch.testing.assert_close(model.state_dict(), tiny(name).state_dict(), rtol=0, atol=0)
    """
    run_under_transformers_4("-c", script, *names, cwd=tmp_path)
    for name in names:
        model = trained(tiny(name))
        libckpt.restore(model, tmp_path / name)
        assert_holds(model, values(type(model).from_pretrained(tmp_path / name)))


def test_experts_stack_in_numeric_order_across_shards_and_dtypes(tmp_path):
    tiny(MIXTRAL, num_local_experts=12).bfloat16().save_pretrained(tmp_path, max_shard_size="4KB")
    model = trained(tiny(MIXTRAL, num_local_experts=12))
    found = libckpt.Run(tmp_path / "run").resume({"model": model}, fallback=tmp_path)
    assert_holds(model, values(tiny(MIXTRAL, num_local_experts=12).bfloat16().float()))
    assert sorted(found.report.cast) == sorted(model.state_dict())


def test_a_checkpoint_that_save_pretrained_staged_restores(tmp_path):
    run = libckpt.Run(tmp_path)
    with run.stage(3) as folder:
        tiny(MIXTRAL).save_pretrained(folder)
    for source in (str(tmp_path / "checkpoint-3"), libckpt.Checkpoint(tmp_path / "checkpoint-3")):
        model = trained(tiny(MIXTRAL))
        libckpt.restore(model, source)
        assert_holds(model, values(tiny(MIXTRAL)))


@pytest.mark.parametrize("lost", ["experts.1.w1", "experts.1.", ".w3.", "lm_head"])
def test_a_folder_that_lacks_a_part_changes_nothing(tmp_path, lost):
    tiny(MIXTRAL).save_pretrained(tmp_path)
    edit(tmp_path, lambda tensors: {name: v for name, v in tensors.items() if lost not in name})
    model = trained(tiny(MIXTRAL))
    before = values(model)
    with pytest.raises(libckpt.Error) as caught:
        libckpt.restore(model, tmp_path)
    assert caught.value.status == "mismatch"
    assert_holds(model, before)


@pytest.mark.parametrize("size", [16, 40])
def test_a_resize_that_would_mix_gate_and_up_changes_nothing(tmp_path, size):
    tiny(MIXTRAL).save_pretrained(tmp_path)
    before = values(model := trained(tiny(MIXTRAL, intermediate_size=size)))
    with pytest.raises(libckpt.Error, match='gate_up_proj" is put together'):
        libckpt.restore(model, tmp_path, resize="*.experts", shrink=True)
    assert_holds(model, before)


@pytest.mark.parametrize(("experts", "rules"), [(3, {}), (6, {"resize": "*.mlp"})])
def test_experts_after_a_gap_do_not_move_up(tmp_path, experts, rules):
    tiny(MIXTRAL).save_pretrained(tmp_path)
    before = values(model := trained(tiny(MIXTRAL, num_local_experts=experts)))
    with pytest.raises(libckpt.Error, match="with no number 1"):
        libckpt.restore(model, tmp_path, rename={"*.experts.1": "*.experts.5"}, **rules)
    assert_holds(model, before)


def test_rules_see_the_converted_tensors(tmp_path):
    saved, model = tiny(MIXTRAL), trained(tiny(MIXTRAL, num_local_experts=4))
    saved.save_pretrained(tmp_path)
    before, rows = values(model), [2, 0, 1, 2]
    libckpt.restore(model, tmp_path, remap={"*.mlp": rows}, skip="lm_head")
    expected = {
        name: each[rows] if ".mlp." in name else each for name, each in values(saved).items()
    }
    assert_holds(model, expected | {"lm_head.weight": before["lm_head.weight"]})


def test_a_conversion_that_keeps_name_and_shape_is_never_guessed(tmp_path, monkeypatch):
    steps = [WeightConverter("q_proj.weight", "q_proj.weight", operations=[Transpose()])]
    monkeypatch.setattr(conversion_mapping, "get_model_conversion_mapping", lambda *_, **__: steps)
    model = tiny()
    model._weight_conversions = steps
    export = libckpt.Run(tmp_path / "run").save(1, {"model": model}).export(tmp_path / "out")
    name = "model.layers.0.self_attn.q_proj.weight"
    stored = safetensors.torch.load_file(export / "model.safetensors")
    assert torch.equal(stored[name], model.state_dict()[name].T)
    with pytest.raises(libckpt.Error, match=r"q_proj\.weight.*from_pretrained"):
        libckpt.restore(model, export)


@pytest.mark.parametrize("nested", [False, True])
def test_a_rename_adds_to_the_automatic_ones(tmp_path, nested, caplog):
    saved = tiny("BertForMaskedLM")
    saved.save_pretrained(tmp_path)

    def legacy(name):
        name = name.replace("Norm.weight", "Norm.gamma").replace("Norm.bias", "Norm.beta")
        return name.replace("cls.", "head.")

    edit(tmp_path, lambda tensors: {legacy(name): each for name, each in tensors.items()})
    model = trained(tiny("BertForMaskedLM"))
    if nested:
        outer = torch.nn.ModuleDict({"text": model})
        libckpt.restore(outer, tmp_path, rename={"": "text", "head": "text.cls"})
    else:
        libckpt.restore(model, tmp_path, rename={"head": "cls", "absent": "other"})
    assert_holds(model, values(saved))
    assert ["absent" in each for each in ours(caplog)] == [True] * (not nested)


@pytest.mark.parametrize("build", [lambda: tiny(MIXTRAL), lambda: torch.nn.Linear(2, 3)])
def test_an_average_takes_its_export_and_its_checkpoint(tmp_path, build):
    saved = AveragedModel(build())
    saved.update_parameters(trained(build()))
    checkpoint = libckpt.Run(tmp_path / "run").save(1, {"model": saved})
    for source, count in ((checkpoint.export(tmp_path / "out"), 0), (checkpoint, 1)):
        average = AveragedModel(build())
        libckpt.restore(average, source)
        assert_holds(average.module, values(saved.module))
        assert average.n_averaged == count


def autoencoder(_):
    return diffusers.AutoencoderKL(block_out_channels=[4], norm_num_groups=2, latent_channels=2)


def sentence_model(folder):
    tiny("BertForMaskedLM").bert.save_pretrained(folder)
    words = "[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"
    transformers.BertTokenizer(vocab={word: at for at, word in enumerate(words)}).save_pretrained(
        folder
    )
    steps = modules.Transformer(str(folder)), modules.Pooling(16), modules.Dense(16, 4)
    return sentence_transformers.SentenceTransformer(modules=steps, device="cpu")


@pytest.mark.parametrize("build", [autoencoder, sentence_model])
def test_folders_of_other_libraries_restore(tmp_path, build):
    model = trained(build(tmp_path / "parts"))
    expected = values(model)
    model.save_pretrained(str(tmp_path / "hub"), create_model_card=False)
    run = libckpt.Run(tmp_path / "run")
    checkpoint = run.save(1, {"model": model})
    with run.stage(2) as folder:
        model.save_pretrained(str(folder), create_model_card=False)
    export, staged = checkpoint.export(tmp_path / "out"), tmp_path / "run" / "checkpoint-2"
    for source in (tmp_path / "hub", checkpoint, export, staged):
        libckpt.restore(trained(model), source)
        assert_holds(model, expected)
        libckpt.Run(tmp_path / "new").resume({"model": trained(model)}, fallback=source)
        assert_holds(model, expected)

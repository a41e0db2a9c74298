"""torchao's tensors, and the layers whose own loaders resize their buffers."""

import libckpt
import pytest
import safetensors.torch
import torch
import transformers
from libckpt import Run
from torch.ao import quantization
from torchao.quantization import Float8WeightOnlyConfig, Int8WeightOnlyConfig, quantize_, to_nf4

pytestmark = pytest.mark.filterwarnings("ignore")

X = torch.ones(2, 128, dtype=torch.bfloat16)


def as_nf4(layer):
    layer.weight = torch.nn.Parameter(to_nf4(layer.weight.detach()), requires_grad=False)


WAYS = {
    "int8": lambda layer: quantize_(layer, Int8WeightOnlyConfig()),
    "float8": lambda layer: quantize_(layer, Float8WeightOnlyConfig()),
    "nf4": as_nf4,
}


def quantised(way, seed):
    torch.manual_seed(seed)
    model = torch.nn.Sequential(torch.nn.Linear(128, 128), torch.nn.Linear(128, 1)).bfloat16()
    WAYS[way](model[0])
    return model


def bits(model):
    weight = model[0].weight
    inner = [getattr(weight, name) for name in weight.__tensor_flatten__()[0]]
    return [each.detach().float().tolist() for each in (*inner, model[1].weight)]


@pytest.mark.parametrize("way", WAYS)
def test_a_quantised_model_resumes_and_is_restored(tmp_path, way):
    original, resumed, restored = (quantised(way, seed) for seed in (1, 0, 0))
    saved = Run(tmp_path / "run", incremental=True).save(1, {"model": original})
    Run(tmp_path / "run").resume({"model": resumed})
    libckpt.restore(restored, saved.export(tmp_path / "export"))
    assert bits(resumed) == bits(restored) == bits(original)
    # torchao has not allowed torch.load() one of the classes within an NF4Tensor.
    loaded = type(saved.load("model")["0.weight"])
    assert loaded is (dict if way == "nf4" else type(original.state_dict()["0.weight"]))
    stored = safetensors.torch.load_file(tmp_path / "export/model.safetensors")
    assert {"0.weight.qdata", "0.weight.quantized_data"} & stored.keys()


@pytest.mark.parametrize("way", WAYS)
def test_a_quantised_model_on_meta_gets_its_parts(tmp_path, way):
    Run(tmp_path).save(1, {"model": (original := quantised(way, 1))})
    Run(tmp_path).resume({"model": (model := quantised(way, 0).to("meta"))})
    assert bits(model) == bits(original) and not model[0].weight.is_meta


def test_another_quantisation_is_a_mismatch(tmp_path):
    Run(tmp_path).save(1, {"model": quantised("int8", 1)})
    with pytest.raises(ValueError, match=r"0\.weight"):
        Run(tmp_path).resume({"model": quantised("float8", 0)})
    other = quantised("int8", 0)
    other[0].weight.reduce_range = True
    with pytest.raises(ValueError, match=r'\["0.weight"\]: .*reduce_range.*quantise it as before'):
        Run(tmp_path).resume({"model": other})
    with pytest.raises(ValueError, match='"0.weight" is made with .*reduce_range'):
        libckpt.restore(other, Run(tmp_path).latest())


@pytest.mark.parametrize("way", ["int8", "nf4"])
def test_an_average_and_a_cast_keep_the_parts_of_a_tensor_together(tmp_path, way):
    sources = [Run(tmp_path).save(step, {"model": quantised(way, step)}) for step in (1, 2)]
    libckpt.average(sources, tmp_path / "mean.safetensors", dtype=torch.float16)
    mean, last = map(
        safetensors.torch.load_file,
        (tmp_path / "mean.safetensors", sources[1].path / "model.safetensors"),
    )
    parts = [name for name in last if name.startswith("0.weight.")]
    torch.testing.assert_close(
        [mean[name] for name in parts], [last[name] for name in parts], rtol=0, atol=0
    )
    assert len(parts) > 2 and mean["1.weight"].dtype == torch.float16


def test_trainable_stores_a_quantised_tensor_that_has_changed(tmp_path):
    model, run = quantised("int8", 0), Run(tmp_path)
    run.resume(state := {"model": libckpt.trainable(model)})
    model[0].weight.qdata.neg_()
    run.save(1, state)
    Run(tmp_path).resume({"model": libckpt.trainable(fresh := quantised("int8", 0))})
    assert bits(fresh) == bits(model)


def test_a_quantised_transformers_model_is_not_exported_as_one_that_would_load_wrongly(tmp_path):
    sizes = {"hidden_size": 32, "intermediate_size": 32, "vocab_size": 8, "num_hidden_layers": 1}
    model = transformers.LlamaModel(transformers.LlamaConfig(num_attention_heads=2, **sizes))
    quantize_(model, Int8WeightOnlyConfig())
    saved = Run(tmp_path / "run").save(1, {"model": model})
    with pytest.raises(ValueError, match="q_proj.weight.* is quantised"):
        saved.export(tmp_path / "export")


def aware(seed):
    torch.manual_seed(seed)
    model = torch.nn.Sequential(torch.nn.Linear(128, 3))
    model.qconfig = quantization.get_default_qat_qconfig("x86")
    return quantization.prepare_qat(model)


def assert_same_state(left, right):
    torch.testing.assert_close(left.state_dict(), right.state_dict(), rtol=0, atol=0)


def test_the_buffers_of_observers_grow_to_what_was_saved(tmp_path):
    model = aware(1)
    model(X.float())
    saved = Run(tmp_path).save(1, {"model": model, "teachers": [model]})
    resumed, listed, restored = aware(0), aware(0), aware(0)
    assert resumed[0].weight_fake_quant.scale.shape != model[0].weight_fake_quant.scale.shape
    Run(tmp_path).resume({"model": resumed, "teachers": [listed]})
    libckpt.restore(restored, saved)
    Run(tmp_path).resume({"model": (from_meta := aware(0).to("meta"))})
    for each in (resumed, listed, restored, from_meta):
        assert_same_state(each, model)


class Cache(torch.nn.Linear):
    """Its buffer exists only once it has been used."""

    def __init__(self, width=2, used=False):
        super().__init__(width, 1)
        self.register_buffer("seen", torch.ones(5) if used else None)

    def _load_from_state_dict(self, state, prefix, *arguments):
        self.seen = state.get(f"{prefix}seen")
        super()._load_from_state_dict(state, prefix, *arguments)


def test_a_loader_of_its_own_judges_the_names_and_shapes_of_a_layer(tmp_path):
    model = torch.nn.Sequential(Cache(used=True))
    Run(tmp_path / "a").save(1, {"model": model})
    Run(tmp_path / "a").resume({"model": (fresh := torch.nn.Sequential(Cache()))})
    assert_same_state(fresh, model)
    with pytest.raises(ValueError, match="size mismatch for 0.weight"):
        Run(tmp_path / "a").resume({"model": torch.nn.Sequential(Cache(width=3))})
    model[0].register_buffer("other", torch.ones(1))
    Run(tmp_path / "b").save(1, {"model": model})
    with pytest.raises(ValueError, match='"0.other" is only in the checkpoint'):
        Run(tmp_path / "b").resume({"model": torch.nn.Sequential(Cache())})
    with pytest.raises(ValueError, match='"0.other" is only in the module'):
        Run(tmp_path / "a").resume({"model": model})

"""The torch, Flax and Paddle file functions against the safetensors package's."""

from pathlib import Path

import jax.numpy as jnp
import libckpt
import libckpt.torch
import numpy as np
import paddle
import pytest
import safetensors.torch
import torch
from test_drop_in import DropIn, assert_signature_extends

LIBRARIES = pytest.mark.parametrize("library", [libckpt.torch, safetensors.torch])


class TestTorch(DropIn):
    module = "torch"
    aliases = ("pt", "torch", "pytorch")
    dtypes = ("?", "u1", "i1", "u2", "i2", "u4", "i4", "u8", "i8", "f2", "f4", "f8", "c8")

    def from_numpy(self, array):
        return torch.from_numpy(array)

    def to_numpy(self, tensor):
        return tensor.numpy()


class TestFlax(DropIn):
    module = "flax"
    aliases = ("flax", "jax")
    dtypes = ("?", "u1", "i1", "u2", "i2", "u4", "i4", "f2", "f4", "c8")

    def from_numpy(self, array):
        return jnp.asarray(array)


class TestPaddle(DropIn):
    module = "paddle"
    aliases = ("paddle",)
    dtypes = ("?", "u1", "i1", "i2", "i4", "i8", "f2", "f4", "f8")
    sizes = (1, 2, 3, 7)  # Their Paddle reader fails on empty tensors.

    def from_numpy(self, array):
        return paddle.to_tensor(array)


@pytest.mark.parametrize(
    "name",
    ["bfloat16", "float8_e4m3fn", "float8_e5m2fnuz", "float8_e8m0fnu", "float4_e2m1fn_x2"],
)
@LIBRARIES
def test_narrow_torch_floats_keep_their_bits(tmp_path, library, name):
    bits, path = torch.arange(24, dtype=torch.uint8).reshape(3, 8), tmp_path / "x"
    tensor = bits.view(getattr(torch, name))
    library.save_file({"x": tensor}, path)
    file = libckpt.safe_open(path, "pt")
    for loaded in (file.get_tensor("x"), file.get_tensors()["x"], file.get_slice("x")[:]):
        assert loaded.dtype == tensor.dtype
        assert torch.equal(loaded.view(torch.uint8), bits)
    assert torch.equal(file.get_slice("x")[1:].view(torch.uint8), bits[1:])


def test_torch_slice_takes_tensors_as_indexes(tmp_path):
    tensor = torch.arange(12).reshape(4, 3)
    libckpt.torch.save_file({"x": tensor}, tmp_path / "x")
    part = libckpt.safe_open(tmp_path / "x", "pt").get_slice("x")
    for index in (torch.tensor(1), torch.tensor([1]), torch.tensor(True), tensor > 4):
        assert torch.equal(part[index], tensor[index])
    assert len(list(part)) == 4


def test_device_is_where_torch_tensors_go(tmp_path):
    libckpt.torch.save_file({"x": torch.ones(2)}, tmp_path / "x")
    assert libckpt.torch.load_file(tmp_path / "x", "meta")["x"].is_meta
    file = libckpt.safe_open(tmp_path / "x", "pt", torch.device("meta"))
    assert file.get_tensor("x").is_meta and file.get_slice("x")[:1].is_meta
    with pytest.raises(libckpt.SafetensorError, match="nowhere"):
        libckpt.safe_open(tmp_path / "x", "pt", "nowhere")


def test_loaded_torch_tensors_have_a_storage_each(tmp_path):
    libckpt.torch.save_file({"a": torch.ones(3), "b": torch.ones(5)}, tmp_path / "x")
    loaded = libckpt.torch.load_file(tmp_path / "x")
    assert [tensor.untyped_storage().nbytes() for tensor in loaded.values()] == [12, 20]


@pytest.mark.parametrize("dedupe", [False, True])
def test_mapped_tensors_are_independent_and_outlive_their_file(tmp_path, dedupe):
    path, values = tmp_path / "x", torch.arange(100_000.0)
    libckpt.torch.save_file({"a": values, "b": values}, path, dedupe=dedupe)
    loaded = libckpt.torch.load_file(path)
    assert (str(path) in Path("/proc/self/maps").read_text()) is not dedupe
    loaded["a"].neg_()
    assert torch.equal(libckpt.torch.load_file(path)["a"], values)
    libckpt.torch.save_file(loaded, path)
    for tensors in (loaded, libckpt.torch.load_file(path)):
        torch.testing.assert_close(tensors, {"a": -values, "b": values}, rtol=0, atol=0)


def test_mapped_tensors_are_verified(tmp_path):
    path = tmp_path / "x"
    path.write_bytes(libckpt.torch.save({"a": torch.ones(100_000)})[:-1] + b"\0")
    with pytest.raises(libckpt.Error, match='"a"'):
        libckpt.torch.load_file(path)


def tied(seed):
    torch.manual_seed(seed)
    model = torch.nn.ModuleDict({name: torch.nn.Linear(3, 4) for name in ("wte", "head", "other")})
    model.head.weight = model.wte.weight
    model.register_buffer("a_row", model.other.weight.detach()[1])
    return model


@pytest.mark.parametrize("name", ["save_model", "load_model"])
def test_model_signature_begins_as_theirs(name):
    assert_signature_extends(getattr(libckpt.torch, name), getattr(safetensors.torch, name))


@pytest.mark.parametrize("metadata", [None, {"a": "b"}, {"wte.weight": "mine"}])
def test_save_model_drops_the_names_that_theirs_does(tmp_path, metadata):
    given = metadata and dict(metadata)
    libckpt.torch.save_model(tied(0), tmp_path / "ours", given)
    assert given == metadata
    safetensors.torch.save_model(tied(0), tmp_path / "theirs", given)
    ours, theirs = (libckpt.safe_open(tmp_path / name, "np") for name in ("ours", "theirs"))
    assert ours.metadata() == theirs.metadata()
    np.testing.assert_equal(ours.get_tensors(), theirs.get_tensors())


def test_save_model_keeps_views_that_only_overlap(tmp_path):
    model, memory = torch.nn.Module(), torch.arange(6.0)
    model.register_buffer("a", memory[:4])
    model.register_buffer("b", memory[2:])
    libckpt.torch.save_model(model, tmp_path / "x")
    torch.testing.assert_close(libckpt.torch.load_file(tmp_path / "x"), dict(model.state_dict()))


@LIBRARIES
@pytest.mark.parametrize("writer", [libckpt.torch, safetensors.torch])
def test_load_model_fills_dropped_names(tmp_path, library, writer):
    writer.save_model(tied(0), tmp_path / "x")
    model = tied(1)
    assert library.load_model(model, tmp_path / "x") == (set(), [])
    torch.testing.assert_close(model.state_dict(), tied(0).state_dict(), rtol=0, atol=0)


@LIBRARIES
def test_load_model_casts_and_reports_names(tmp_path, library):
    model = torch.nn.Linear(2, 2)
    library.save_file({"weight": torch.eye(2).half(), "more": torch.ones(1)}, tmp_path / "x")
    with pytest.raises(RuntimeError, match=r"(?s)Missing key.*bias.*Unexpected key.*more"):
        library.load_model(model, tmp_path / "x")
    assert library.load_model(model, tmp_path / "x", strict=False) == ({"bias"}, ["more"])
    assert torch.equal(model.weight, torch.eye(2))


@LIBRARIES
def test_load_model_refuses_another_shape(tmp_path, library):
    library.save_model(torch.nn.Linear(2, 3), tmp_path / "x")
    with pytest.raises(RuntimeError, match="size mismatch"):
        library.load_model(torch.nn.Linear(3, 2), tmp_path / "x", strict=False)


def test_load_model_takes_twins_only_if_they_agree(tmp_path):
    state = tied(0).state_dict()
    libckpt.torch.save_file(state, tmp_path / "x")
    assert libckpt.torch.load_model(tied(1), tmp_path / "x") == (set(), [])
    libckpt.torch.save_file({**state, "wte.weight": torch.ones(4, 3)}, tmp_path / "x")
    with pytest.raises(RuntimeError, match="wte.weight"):
        libckpt.torch.load_model(tied(1), tmp_path / "x")

"""libckpt under the name `safetensors`, as Hugging Face's libraries import and call it."""

import subprocess
import sys
from pathlib import Path

import libckpt
import libckpt.torch
import pytest
import safetensors.torch
import torch
from pretrained_support import assert_same_folder, run_under_transformers_4
from test_drop_in import assert_signature_extends

SCRIPT = Path(__file__).with_name("as_safetensors.py")


@pytest.mark.parametrize("major", ["4", "5"])
def test_models_are_saved_and_loaded_as_with_the_real_package(tmp_path, major):
    if major == "4":
        run_under_transformers_4(SCRIPT, tmp_path)
    else:
        subprocess.run([sys.executable, SCRIPT, tmp_path], check=True, timeout=300)
    expected = torch.load(tmp_path / "safetensors.pt")[2]["safetensors"]
    for package in ("libckpt", "safetensors"):
        version, had_real_package, seen = torch.load(tmp_path / f"{package}.pt")
        assert (version.split(".")[0], had_real_package) == (major, package == "safetensors")
        both = {"libckpt": expected, "safetensors": expected}
        torch.testing.assert_close(seen, both, rtol=0, atol=0)
        files = list((tmp_path / package).rglob("*.safetensors"))
        assert {libckpt.verify(file) for file in files} == {package == "libckpt"}
    assert_same_folder(tmp_path / "libckpt", tmp_path / "safetensors")

    assert len(list(tmp_path.glob("libckpt/sharded/*.safetensors"))) > 1
    assert expected["bf16"][1].dtype == torch.bfloat16
    assert not torch.equal(expected["adapter"][1], expected["tied"][1])
    for name in ("sharded", "offloaded", "accelerate", "hub"):
        assert torch.equal(expected[name][1], expected["tied"][1]), name


def outcome(function, argument):
    try:
        result = function(argument)
    except RuntimeError as error:
        return type(error)
    return type(result), result


@pytest.mark.filterwarnings("ignore:TypedStorage is deprecated")
@pytest.mark.parametrize("name", ["storage_ptr", "storage_size"])
def test_storage_is_described_as_they_do(name, device):
    ours, theirs = getattr(libckpt.torch, name), getattr(safetensors.torch, name)
    assert_signature_extends(ours, theirs)
    whole = torch.ones(4, 6)
    tensors = [
        *(whole, whole[1:, ::2], whole[:0], whole.bfloat16(), torch.nn.Parameter(whole)),
        *(torch.empty(0), torch.tensor(1), whole.to("meta"), whole.to_sparse(), whole.to(device)),
    ]
    assert [outcome(ours, each) for each in tensors] == [outcome(theirs, each) for each in tensors]
    with pytest.raises(TypeError, match="expected a torch tensor, not ndarray"):
        ours(whole.numpy())


def test_the_dtypes_that_torch_asks_for_are_theirs():
    theirs = safetensors.torch._TYPES
    assert {name: libckpt.torch._getdtype(name) for name in theirs} == theirs
    with pytest.raises(libckpt.Error, match='"F31" is not a dtype'):
        libckpt.torch._getdtype("F31")

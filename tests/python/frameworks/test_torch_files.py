"""What torch.save writes, read by libckpt and by torch.load."""

import os
import pickle
import random
import subprocess
import sys
import warnings
import zipfile
from pathlib import Path

import libckpt
import numpy as np
import pytest
import torch
import torch.distributed.checkpoint as dcp
from foreign_support import dotted, refused
from libckpt.torch import load_file
from manual import ROOT
from pretrained_support import run_under_transformers_4

DTYPES = [
    "bool",
    "uint8",
    "int8",
    "int16",
    "int32",
    "int64",
    "float16",
    "bfloat16",
    "float32",
    "float64",
    "complex64",
]
UNTYPED = [
    "uint16",
    "uint32",
    "uint64",
    "float8_e4m3fn",
    "float8_e5m2",
    "float8_e4m3fnuz",
    "float8_e8m0fnu",
]

each_container = pytest.mark.parametrize(
    "options",
    [{}, {"_use_new_zipfile_serialization": False}, {"pickle_protocol": 5}],
    ids=["zip", "old", "protocol 5"],
)


def bits(tensor):
    plain = torch.empty(tensor.shape, dtype=tensor.dtype).copy_(tensor.detach())
    return plain.reshape(-1).view(torch.uint8).tolist()


def assert_reads_as_torch(path):
    theirs = dotted(torch.load(path, weights_only=False), torch.Tensor)
    libckpt.convert(path, path.with_suffix(".safetensors"), item=".")
    for ours in (load_file(path.with_suffix(".safetensors")), load_file(path)):
        assert ours.keys() == theirs.keys()
        for name, tensor in theirs.items():
            assert (ours[name].dtype, ours[name].shape) == (tensor.dtype, tensor.shape), name
            assert bits(ours[name]) == bits(tensor), name


def random_views(seed, dtypes):
    """Views of one storage for each dtype, with any strides: permuted, expanded, overlapping."""
    rng, views = random.Random(seed), {}
    for name in dtypes:
        dtype = getattr(torch, name)
        size = 3000 * dtype.itemsize
        raw = [rng.randrange(2 if name == "bool" else 64) for _ in range(size)]
        whole = views[name] = torch.tensor(raw, dtype=torch.uint8).view(dtype)
        for number in range(8):
            shape = [rng.randrange(6) or rng.randrange(2) for _ in range(rng.randrange(5))]
            strides = [rng.choice([0, 1, 2, 5, 25, 125]) for _ in shape]
            views[f"{name}.{number}"] = whole.as_strided(shape, strides, rng.randrange(900))
    return views


@each_container
def test_views_of_every_dtype_read_as_torch_reads_them(tmp_path, options):
    # torch cannot itself load these from its old container.
    untyped = [] if "_use_new_zipfile_serialization" in options else UNTYPED
    for seed in range(3):
        torch.save(random_views(seed, DTYPES + untyped), tmp_path / "m.pt", **options)
        assert_reads_as_torch(tmp_path / "m.pt")


class Subclass(torch.Tensor):
    pass


@each_container
def test_flags_parameters_and_subclasses_read_as_torch_reads_them(tmp_path, options):
    z = torch.randn(3, 2, dtype=torch.complex64)
    noted, parameter = torch.randn(2), torch.nn.Parameter(torch.randn(2, 3).T)
    noted.note = parameter.note = "an attribute"
    saved = {
        "conj": z.conj(),
        "neg": z.clone().conj().imag,
        "h": z.mH,
        "noted": noted,
        "p": parameter,
    }
    saved |= {
        "subclass": torch.randn(2).as_subclass(Subclass),
        "buffer": torch.nn.Buffer(noted * 2),
    }
    saved["channels_last"] = torch.randn(2, 3, 4, 5).to(memory_format=torch.channels_last)
    torch.save(saved, tmp_path / "m.pt", **options)
    assert_reads_as_torch(tmp_path / "m.pt")


def test_pairs_of_f4_and_a_lone_tensor_are_read(tmp_path):
    pairs = torch.arange(6, dtype=torch.uint8).reshape(2, 3)
    torch.save(pairs.view(torch.float4_e2m1fn_x2).T, tmp_path / "m.pt")
    [(name, ours)] = load_file(tmp_path / "m.pt").items()
    assert (name, ours.dtype) == ("state", torch.float4_e2m1fn_x2)
    assert torch.equal(ours.view(torch.uint8), pairs.T)


def test_a_file_of_a_big_endian_machine_reads_as_torch_reads_it(tmp_path, monkeypatch):
    views = random_views(0, DTYPES)
    with monkeypatch.context() as patch:
        patch.setattr(
            sys, "byteorder", "big"
        )  # torch records it, and writes the bytes as they are.
        torch.save(views, tmp_path / "m.pt")
    assert not torch.equal(torch.load(tmp_path / "m.pt")["int32"], views["int32"])
    assert_reads_as_torch(tmp_path / "m.pt")


def test_a_file_without_crcs_is_unverified_and_one_with_them_is_checked(tmp_path):
    path, saved = tmp_path / "m.pt", {"w": torch.full((4,), 7, dtype=torch.uint8)}
    for computes, expected in [(False, "unverified"), (True, "ok")]:
        torch.serialization.set_crc32_options(computes)
        torch.save(saved, path)
        printed = subprocess.check_output([os.environ["CKPT"], "verify", path], text=True)
        assert printed.split()[0] == expected
    path.write_bytes(path.read_bytes().replace(b"\7\7\7\7", b"\7\7\7\6"))
    refused(path, "damaged", '"w" fails its checksum')


def test_torchscript_and_an_exported_program_are_read_once_the_advice_is_followed(tmp_path):
    model = torch.nn.Linear(2, 2)
    with warnings.catch_warnings(action="ignore"):
        torch.jit.save(torch.jit.script(model), tmp_path / "script.pt")
        torch.export.save(torch.export.export(model, (torch.ones(2),)), tmp_path / "program.pt2")
        for name, kind in [("script.pt", "TorchScript"), ("program.pt2", "torch.export")]:
            message = str(refused(tmp_path / name, "wrong_format", kind))
            advice = message.partition("; ")[2].partition(" makes")[0]
            exec(advice, {"torch": torch, "FILE": tmp_path / name, "NEW": tmp_path / "new.pt"})
            torch.testing.assert_close(load_file(tmp_path / "new.pt"), model.state_dict())


def test_other_files_of_torch_get_advice(tmp_path):
    saved = {"a": torch.ones(2), "b": torch.ones(3)}
    with warnings.catch_warnings(action="ignore"):
        dcp.save(saved, checkpoint_id=tmp_path, no_dist=True)
        quantised = torch.quantize_per_tensor(torch.ones(2), 0.1, 0, torch.qint8)
    refused(tmp_path / "__0_0.distcp", "wrong_format", "dcp_to_torch_save")
    (tmp_path / "m.pkl").write_bytes(pickle.dumps(saved))
    refused(tmp_path / "m.pkl", "wrong_format", '"a": .*pickled without torch.save')
    torch.save(saved, tmp_path / "m.pt", pickle_protocol=0)
    refused(tmp_path / "m.pt", "wrong_format", "protocol 0")
    torch.save({"model": saved, "int8": {"q": quantised}}, tmp_path / "m.pt")
    refused(tmp_path / "m.pt", "wrong_format", '"q": .*dequantize', item="int8")
    assert load_file(tmp_path / "m.pt").keys() == saved.keys()


TRAIN = """
import torch, transformers as t
torch.manual_seed(0)
model = t.GPT2LMHeadModel(t.GPT2Config(vocab_size=32, n_positions=8, n_embd=8, n_layer=1, n_head=2))
arguments = t.TrainingArguments(
    "out", max_steps=1, save_steps=1, save_safetensors=False, report_to=[], use_cpu=True
)
data = [{"input_ids": [1, 2, 3], "labels": [1, 2, 3]}] * 8
t.Trainer(model, arguments, train_dataset=data).train()
model.save_pretrained("pretrained", safe_serialization=False)
model.save_pretrained("sharded", safe_serialization=False, max_shard_size="2KB")
"""


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """What the last transformers that wrote pickled weights leaves."""
    folder = tmp_path_factory.mktemp("trained")
    run_under_transformers_4("-c", TRAIN, cwd=folder)
    return folder


def test_trainers_files_read_as_torch_reads_them(trained):
    checkpoint = trained / "out/checkpoint-1"
    for name in ("pytorch_model.bin", "optimizer.pt"):
        (trained / name).write_bytes((checkpoint / name).read_bytes())
        assert_reads_as_torch(trained / name)
    rng = torch.load(checkpoint / "rng_state.pth", weights_only=False)
    ours = libckpt.numpy.load_file(checkpoint / "rng_state.pth")
    np.testing.assert_equal(ours, {"numpy.1": rng["numpy"][1], "cpu": rng["cpu"].numpy()})
    refused(checkpoint / "training_args.bin", "wrong_format", "a whole transformers.*Arguments")
    assert len(list((trained / "sharded").glob("*.bin"))) > 1
    for source in (trained / "sharded", checkpoint, libckpt.Run(trained / "out").latest()):
        assert not libckpt.diff(source, trained / "pretrained")


def test_a_c_program_starts_from_a_pytorch_model_bin_without_python(trained):
    library = Path(os.environ["CKPT_LIBRARY"]).resolve()
    source, link = ROOT / "doc/examples/warm_start.c", [library, f"-Wl,-rpath,{library.parent}"]
    subprocess.check_call(["cc", f"-I{ROOT}/include", source, *link, "-o", trained / "warm_start"])
    assert zipfile.is_zipfile(trained / "pretrained/pytorch_model.bin")
    assert not list(trained.glob("pretrained/*.safetensors"))
    assert b"python" not in subprocess.check_output(["ldd", "warm_start"], cwd=trained)
    assert b"resized" in subprocess.check_output(
        ["./warm_start"], cwd=trained, env={"PATH": "/none"}
    )
    old = torch.load(trained / "pretrained/pytorch_model.bin")["transformer.wte.weight"]
    new = load_file(trained / "embeddings/checkpoint-1/model.safetensors")["embedding"]
    assert torch.equal(new[: len(old)], old)
